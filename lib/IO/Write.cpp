//===- Write.cpp - Saving tensors in a folder -----------------------------===//

#include "Formats.h"

#include "SparseGrad/IO/OutputFiles.h"
#include "SparseGrad/IO/TensorFile.h"

#include "llvm/ADT/StringSet.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/raw_ostream.h"

namespace sgrad::io {

void prepareDirectory(const std::string &directory,
                      llvm::ArrayRef<std::string> names) {
  constexpr size_t kMaxNameBytes = 250;
  llvm::StringSet<> seen;
  for (StringRef name : names) {
    if (name.empty() || name.size() > kMaxNameBytes || name.contains('/') ||
        name.contains('\0'))
      fail("the name ", quote(name), " cannot be the name of a file");
    if (!seen.insert(name).second)
      fail("two results are named ", quote(name),
           ", so one file would replace the other");
  }
  namespace fs = llvm::sys::fs;
  std::error_code error =
      fs::create_directories(directory, /*IgnoreExisting=*/true, fs::all_all);
  if (!error)
    error = fs::access(directory + "/.", fs::AccessMode::Write);
  if (error)
    fail(directory, ": cannot write to the folder: ", error.message());
}

void writeTensors(const std::string &directory,
                  llvm::ArrayRef<NamedTensor> tensors, Device &device) {
  OutputFiles files;
  for (const NamedTensor &named : tensors) {
    // NumPy has no bf16, and SciPy no sparse f16.
    Tensor tensor = named.tensor;
    SgradElement element = tensor.values.getElement();
    if (element == SGRAD_BF16 || (element == SGRAD_F16 && tensor.pattern))
      tensor.values = convertFloats(tensor.values, SGRAD_F32, device);
    files.add(directory + "/" + named.name + (tensor.pattern ? ".npz" : ".npy"),
              [&](llvm::raw_ostream &out) {
                if (tensor.pattern)
                  writeNpz(out, tensor, named.block, device);
                else
                  writeNpy(out, tensor.values);
              });
  }
  files.commit();
}

} // namespace sgrad::io
