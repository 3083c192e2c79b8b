//===- Draws.cpp - Choosing among a row's edges ---------------------------===//

#include "Draws.h"

#include <cmath>
#include <numeric>

namespace sgrad::runtime::sampling {

void Draws::chooseMany(Span row, int64_t count, int64_t *chosen) {
  if (row.size() <= 16 * count) {
    for (int64_t edge = row.begin, taken = 0; taken < count; ++edge) {
      chosen[taken] = edge;
      taken += below(row.end - edge) < count - taken;
    }
    return;
  }
  // Few draws collide in so long a row, and those are made again.
  for (int64_t *end = chosen + count, *fresh = chosen; fresh < end;) {
    std::generate(fresh, end, [&] { return row.begin + below(row.size()); });
    std::sort(fresh, end);
    std::inplace_merge(chosen, fresh, end);
    fresh = std::unique(chosen, end);
  }
}

void Draws::chooseWeighted(std::vector<double> &weights, int64_t count,
                           bool replace, int64_t *chosen) {
  // Relative weights neither overflow in a sum nor all vanish.
  double largest = *std::max_element(weights.begin(), weights.end());
  if (replace) {
    double total = 0;
    for (double &weight : weights)
      weight = total += weight / largest;
    std::generate_n(chosen, count, [&] {
      return std::lower_bound(weights.begin(), weights.end(),
                              fraction() * total) -
             weights.begin();
    });
    return;
  }
  // Each edge arrives after an exponential time, whose rate is its weight. The
  // first to arrive are the sample, and `chosen` is a heap of those so far.
  auto isEarlier = [&](int64_t a, int64_t b) {
    return weights[a] < weights[b];
  };
  for (int64_t i = 0, taken = 0; i < int64_t(weights.size()); ++i) {
    if (weights[i] == 0)
      continue;
    weights[i] = -std::log(fraction()) * (largest / weights[i]);
    if (taken == count) {
      if (!isEarlier(i, chosen[0]))
        continue;
      std::pop_heap(chosen, chosen + taken--, isEarlier);
    }
    chosen[taken++] = i;
    std::push_heap(chosen, chosen + taken, isEarlier);
  }
}

} // namespace sgrad::runtime::sampling
