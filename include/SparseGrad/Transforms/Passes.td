//===- Passes.td - The passes ------------------------------*- tablegen -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_PASSES_TD
#define SPARSEGRAD_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

class Sgrad_ModulePass<string name> : Pass<"sgrad-" # name, "::mlir::ModuleOp"> {
  let dependentDialects = ["::sgrad::SgradDialect"];
}

class Sgrad_FunctionPass<string name>
    : Pass<"sgrad-" # name, "::mlir::func::FuncOp"> {
  let dependentDialects = ["::sgrad::SgradDialect"];
}

defvar cudaOption = Option<"cuda", "cuda", "bool", "false", "Compile for a GPU">;

//===----------------------------------------------------------------------===//
// Front end
//===----------------------------------------------------------------------===//

def PreparePass : Sgrad_ModulePass<"prepare"> {
  let summary = "Refuses what cannot run, and rewrites some upstream ops";
  let description = [{
    Checks that every op and type is supported, and names the first that is not.
    It then rewrites the upstream ops that take sparse tensors as `sgrad` ops and
    ops on patterns, replaces layouts with blocks by plain ones, and rewrites
    rarely used ops such as `tensor.pad` as simpler ones, so that later passes know
    fewer ops. It runs before any folding, because upstream's folders ignore a
    sparse encoding. See [IR from other front ends](../guide/upstream.md).

    ```mlir
    // Before
    %y = linalg.matmul ins(%sparse, %x) outs(%c)
    // After
    %y = sgrad.addmm %c, %sparse, %x
    ```
  }];
}

def InlinePass : Sgrad_ModulePass<"inline"> {
  let summary = "Inlines every call that is not recursive";
  let description = [{
    Differentiation and fusion work within one function, so calls are written
    out. Unlike upstream's inliner, it does not run `canonicalize`, and an op
    keeps the source location at which it was written.

    ```mlir
    // Before
    %y = call @activate(%x)
    // After
    %y = sgrad.relu %x
    ```
  }];
  let options = [
    Option<"keepCustomGradients", "keep-custom-gradients", "bool", "false",
           "Leave calls of functions that have an 'sgrad.gradient'">
  ];
}

def InsertChecksPass : Sgrad_FunctionPass<"insert-checks"> {
  let summary = "Checks the preconditions of upstream ops at run time";
  let description = [{
    An upstream op has undefined behaviour if an index is out of range, a divisor
    is zero or two sizes differ. This pass puts a check with a message before each
    such op. A kernel cannot stop halfway, so inside a `linalg` body the op is made
    harmless instead, and the offending number is checked after the loop. A
    `cf.assert` becomes such a check too.

    ```mlir
    // Before
    %e = tensor.extract %x[%i] : tensor<4xf32>
    // After
    sgrad_rt.check %in_range, %i {message = "... index {} is outside [0, 4)"}
    %e = tensor.extract %x[%i] : tensor<4xf32>
    ```
  }];
}

def LowerToUpstreamPass : Sgrad_ModulePass<"lower-to-upstream"> {
  let summary = "Rewrites a module in upstream dialects alone";
  let description = [{
    For [handing a gradient to another compiler](../guide/upstream.md#gradients-for-another-compiler).
    It rewrites each function that holds an `sgrad` op, and keeps its signature. Other
    functions stay as they are. Ops become `linalg` nests and `scf` loops, a pattern
    becomes a sorted list of positions, and a loop's tape becomes a memref. An op
    without such a form, such as a sparse convolution, is an error.

    ```mlir
    // Before
    %dx = sgrad.tanh_grad %dy, %y
    // After
    %dx = linalg.generic ins(%y, %dy) { ... }
    ```
  }];
  let dependentDialects = [
    "::sgrad::SgradDialect", "::mlir::bufferization::BufferizationDialect",
    "::mlir::cf::ControlFlowDialect", "::mlir::memref::MemRefDialect"];
}

def CheckFinitePass : Sgrad_FunctionPass<"check-finite"> {
  let summary = "Fails at the first op that gives a NaN or an infinity";
  let description = [{
    A debugging aid, which `sgrad-run --check-finite` turns on. It checks the
    floating-point results of every op, forward and backward.

    ```mlir
    // Before
    %y = sgrad.log %x
    // After
    %y = sgrad.log %x
    sgrad_rt.check_range %y, ... {message = "'sgrad.log' op gives {}, ..."}
    ```
  }];
}

def WidenHalvesPass : Sgrad_FunctionPass<"widen-halves"> {
  let summary = "Makes each op on f16 or bf16 compute in f32";
  let description = [{
    Operands are widened and results are rounded, so no decomposition, derivative
    or kernel needs to know the half types. A value is widened once, where it is
    defined, so the cotangents of all its uses are summed in f32. `sgrad-autodiff`
    does the same to each function before it differentiates it.

    With `skip-roundings`, a result whose one reader is not a product stays in f32.

    ```mlir
    // Before
    %y = sgrad.tanh %x : (tensor<8xbf16>) -> tensor<8xbf16>
    // After
    %0 = sgrad.cast %x {may_skip = true} : (tensor<8xbf16>) -> tensor<8xf32>
    %1 = sgrad.tanh %0 : (tensor<8xf32>) -> tensor<8xf32>
    %y = sgrad.cast %1 {may_skip = true} : (tensor<8xf32>) -> tensor<8xbf16>
    ```
  }];
  let options = [
    Option<"skipsRoundings", "skip-roundings", "bool", "false",
           "Round less often within a chain of ops">
  ];
}

def DropAssumptionsPass : Sgrad_FunctionPass<"drop-assumptions"> {
  let summary = "Gives a defined result to ops that may have none";
  let description = [{
    LLVM assumes that an undefined result never occurs, and may then delete the
    check of an index computed from it. So after this pass a shift by the width or
    more moves every bit out, and a conversion to an integer saturates and takes
    NaN to 0. The flags `nsw`, `nuw`, `exact`, `nnan` and `ninf` and all
    discardable attributes are dropped. It runs after `sgrad-decompose`.

    ```mlir
    // Before
    %n = arith.addi %a, %b overflow<nsw>
    // After
    %n = arith.addi %a, %b
    ```
  }];
}

def SimplifyPass : Sgrad_FunctionPass<"simplify"> {
  let summary = "Folds, merges equal ops and checks, and removes dead code";
  let description = [{
    This takes the place of `canonicalize`, and runs between the other passes.
    It never makes a size more static: that would change which dimensions
    broadcast, and would miscompile a loop whose tensor grows.

    ```mlir
    // Before
    %v = sgrad.values %a
    %b = sgrad.with_values %a, %v
    return %b
    // After
    return %a
    ```
  }];
  let options = [
    Option<"controlFlow", "control-flow", "bool", "true",
           "Also merge and remove branches and loops">
  ];
}

//===----------------------------------------------------------------------===//
// Sparse forms
//===----------------------------------------------------------------------===//

def SinkMasksPass : Sgrad_FunctionPass<"sink-masks"> {
  let summary = "Computes a masked dense expression at the mask's entries only";
  let description = [{
    A dense expression that is read only at a sparse tensor's entries, by
    `mask_as` or by a product with it, would cost rows times columns. This pass
    moves the mask up through pointwise ops, broadcasts, transposes, sums and
    matrix products, so that the cost follows the entries. It emits a remark at
    each dense temporary of a gigabyte or more that remains.

    ```mlir
    // Before
    %dense = sgrad.matmul %x, %y
    %s = sgrad.mask_as %dense, %a
    // After
    %product = sgrad.masked_matmul %x, %y, %a
    %v = sgrad.values %product
    %s = sgrad.with_values %a, %v
    ```
  }];
}

def FuseAttentionPass : Sgrad_FunctionPass<"fuse-attention"> {
  let summary = "Replaces the steps of sparse attention by one op";
  let description = [{
    The memory of `sgrad.attention` grows with the nodes and not the entries, where
    the separate steps store the scores and the weights. The scores may be dot
    products, or sums of a row's and a column's number, with a constant scale and
    one `leaky_relu`. The weights may pass through `dropout`. It runs after
    `sgrad-sink-masks`.

    ```mlir
    // Before
    %scores = sgrad.masked_matmul %q, %k_transposed, %a
    %weights = sgrad.softmax %scores
    %y = sgrad.matmul %weights, %v
    // After
    %y, %log_sum_exp = sgrad.attention %a, %q, %k, %v, ...
    ```
  }];
}

def FoldTransposesPass : Sgrad_FunctionPass<"fold-transposes"> {
  let summary = "Makes the transpose of a sparse factor free";
  let description = [{
    The transpose of a CSR matrix is the same arrays read as CSC, and products
    accept either layout. So if only products use a transpose, its result gets the
    layout that needs no sorting.

    ```mlir
    // Before
    %t = sgrad.transpose %a : (tensor<4x5xf32, #CSR>) -> tensor<5x4xf32, #CSR>
    // After
    %t = sgrad.transpose %a : (tensor<4x5xf32, #CSR>) -> tensor<5x4xf32, #CSC>
    ```
  }];
}

def DecomposePass : Sgrad_FunctionPass<"decompose"> {
  let summary = "Rewrites ops as kernel calls and `linalg.generic`";
  let description = [{
    Each `sgrad` op is replaced by the run-time checks of its shape rule and then by
    its decomposition: calls of hand-tuned kernels, ops on patterns, and loop
    nests. Later passes and both devices therefore know no `sgrad` op.

    ```mlir
    // Before
    %b = sgrad.sqrt %a
    // After
    %pattern, %values = sgrad_rt.disassemble %a
    %roots = linalg.generic ins(%values) { math.sqrt }
    %b = sgrad_rt.assemble %pattern, %roots
    ```
  }];
}

def ExpandPolynomialsPass : Sgrad_FunctionPass<"expand-polynomials"> {
  let summary = "Rewrites `sgrad_rt.polynomial` as loop nests, for a GPU";
  let description = [{
    Each element of a result loops over its own terms, which it finds in constant
    lists. The pass runs after fusion, so an edge program expands only a block of
    its edges at a time.

    ```mlir
    // Before
    %y = sgrad_rt.polynomial %x, %w
    // After, in outline
    %joined = tensor.insert_slice %x, %w
    %y = linalg.generic { scf.for { sgrad_rt.read %joined, arith.mulf, arith.addf } }
    ```
  }];
}

def SplitPatternsPass : Sgrad_ModulePass<"split-patterns"> {
  let summary = "Passes each sparse tensor as a pattern and its values";
  let description = [{
    Removes the sparse types that `sgrad-decompose` leaves on functions, branches
    and loops. A pattern is then an ordinary value, so ops on it can be merged and
    hoisted while the values change.

    ```mlir
    // Before
    func.func @f(%a: tensor<4x4xf32, #CSR>)
    // After
    func.func @f(%pattern: !sgrad.pattern, %values: tensor<?xf32>)
    ```
  }];
}

//===----------------------------------------------------------------------===//
// Differentiation
//===----------------------------------------------------------------------===//

def AutodiffPass : Sgrad_ModulePass<"autodiff"> {
  let summary = "Derives gradients and tangents";
  let description = [{
    Replaces each `value_and_grad` and `vjp` by a call of a new function, which
    holds the forward ops and then the backward ops of the wanted gradients. For a
    `jvp`, each op of the new function is followed by its tangents. With
    `func=f wrt=0,1` it also adds `@f_vjp`, which takes f's arguments and a
    cotangent for each floating-point result, and gives f's results and gradients.
    It then works on copies, and leaves the module's own functions as they are.

    ```mlir
    // Before
    func.func @f(%x) {
      %y = sgrad.tanh %x
      return %y
    }
    // After
    func.func private @f_pullback(%x, %dy) {
      %y = sgrad.tanh %x
      %dx = sgrad.tanh_grad %dy, %y
      return %y, %dx
    }
    ```
  }];
  let options = [
    Option<"function", "func", "std::string", "", "A function to differentiate">,
    ListOption<"wrt", "wrt", "int64_t",
               "Its parameters to differentiate; by default all that can be">,
    Option<"sinksMasks", "sink-masks", "bool", "true",
           "Sink masks first, so that no gradient is larger than its mask">,
    Option<"prepares", "prepare", "bool", "true", "Run sgrad-prepare first">
  ];
}

//===----------------------------------------------------------------------===//
// Edge programs
//===----------------------------------------------------------------------===//

def MoveToNodesPass : Sgrad_FunctionPass<"move-to-nodes"> {
  let summary = "Applies a linear layer to nodes, and not to each of their edges";
  let description = [{
    A graph has several times as many edges as nodes, and a product of gathered
    rows is a gather of the product's rows. So this pass moves a matrix product
    ahead of the gathers, also through concatenations of them, and through
    pointwise ops on one gather. It does not pass a sum or a difference of
    gathers, whose rounded products would not cancel as the rows do. It applies
    only to values that are scattered later. If there are fewer edges than nodes
    at run time, the rows are gathered first after all.

    ```mlir
    // Before
    %rows = sgrad.gather %x, %source
    %messages = sgrad.matmul %rows, %w
    // After, in outline
    %products = sgrad.matmul %x, %w
    %messages = sgrad_rt.take %products, %source
    ```
  }];
}

def FuseEdgesPass : Sgrad_FunctionPass<"fuse-edges"> {
  let summary = "Groups the ops on edges, and those of dense layers";
  let description = [{
    Each group becomes an `sgrad_rt.edges`. A matrix product shares one with all ops
    on the same rows, up to the next reduction over those rows. A cost estimate
    chooses whether a later group loads such a group's values or computes them
    again. Any other tensor that is computed from gathered rows is not stored: each
    scatter or loop nest that reads it becomes a group that computes it. Remarks in
    the category `edges` say why a tensor is still stored. See
    [Edge programs](../internals/edges.md).

    ```mlir
    // Before
    %rows = linalg.generic ins(%source) { sgrad_rt.read %x }
    %messages = linalg.generic ins(%rows) { math.tanh }
    %y = sgrad_rt.scatter %target, %messages, %n
    // After
    %y = sgrad_rt.edges %count ins(%x at %source) outs(sum at %target [%n]) {
    ^bb0(%rows):
      %messages = linalg.generic ins(%rows) { math.tanh }
      sgrad_rt.yield %messages
    }
    ```
  }];
}

def ScheduleEdgesPass : Sgrad_FunctionPass<"schedule-edges"> {
  let summary = "Chooses how each edge program runs";
  let description = [{
    On the CPU, a weighted sum of gathered rows becomes the hand-tuned sparse
    product. Any other `sgrad_rt.edges` gets a schedule, which a remark names. A
    result that only loops over a node's edges read is stored in their order.

    ```mlir
    // Before
    %s = sgrad_rt.edges %count ins(%q at %target, %k at %source) outs(listed)
    %m = sgrad_rt.edges %count ins(%s listed) outs(max at %target)
    // After
    %s = sgrad_rt.edges %count by_edge ins(...) outs(sorted by %target)
    %m = sgrad_rt.edges %count by_node ins(%s sorted by %target) outs(max at %target)
    ```
  }];
  let options = [cudaOption];
}

def EmitEdgesPass : Sgrad_ModulePass<"emit-edges"> {
  let summary = "Builds each edge program as its schedule says";
  let description = [{
    `by_node` and `by_edge` become loop nests that evaluate each element of a message
    where it is needed. `tiles` becomes a function that the CPU's threads call on a
    few rows at a time, and `blocks` a loop over many. With `whole`, or with no
    schedule, the region's ops run as they are.

    ```mlir
    // Before
    %y = sgrad_rt.edges %count by_node ins(%x at %source) outs(sum at %target [%n])
    // After, in outline
    %order, %offsets = sgrad_rt.group %target, %n
    %y = linalg.generic { scf.for { sgrad_rt.read %x, math.tanh, arith.addf } }
    ```
  }];
  let options = [cudaOption];
}

//===----------------------------------------------------------------------===//
// Fusion
//===----------------------------------------------------------------------===//

def TrimTapesPass : Sgrad_FunctionPass<"trim-tapes"> {
  let summary = "Saves only the sizes of a tensor whose elements are not needed";
  let description = [{
    The gradient of a loop that reads or writes pieces of a carried tensor needs
    that tensor's sizes. Saving the tensor itself would copy it in each iteration.

    ```mlir
    // Before
    %next = sgrad_rt.push %tape, %table, %i
    // After
    %next = sgrad_rt.push %tape, %rows, %columns, %i
    ```
  }];
}

def UpdateInPlacePass : Sgrad_FunctionPass<"update-in-place"> {
  let summary = "Makes an update of part of a tensor cost only that part";
  let description = [{
    A scatter, and the gradient of a gather or a slice, is zero outside a few
    rows. Where such a tensor is combined with another in a way that leaves the
    other rows as they are, this pass computes just the rows that change, and
    writes them back. The tensor may first pass through elementwise ops, such as
    a product with a learning rate. See [Updating in place](../guide/in-place.md).

    ```mlir
    // Before
    %sums = sgrad_rt.scatter %indices, %updates, %size
    %y = linalg.generic ins(%table, %sums) { arith.addf }
    // After, in outline, where %rows are the distinct %indices
    %sums = sgrad_rt.scatter %slots, %updates, %count
    %new = linalg.generic ins(%rows, %sums) { sgrad_rt.read %table, arith.addf }
    %y = sgrad_rt.overwrite %table, %rows, %new
    ```
  }];
}

def FuseKernelsPass : Sgrad_FunctionPass<"fuse-kernels"> {
  let summary = "Folds neighbouring ops into the hand-tuned kernels";
  let description = [{
    Saves passes over memory. A scale, a bias and a (leaky) ReLU join the sparse
    product before them. The two gradients of a sparse product become one kernel,
    which reads each row of the cotangent once. Transposes become flags of a dense
    product.

    ```mlir
    // Before
    %p = sgrad_rt.spmm %pattern, %values, %x
    %y = linalg.generic ins(%p, %bias) { arith.addf }
    // After
    %y = sgrad_rt.spmm %pattern, %values, %x, %bias
    ```
  }];
}

def FuseCpuKernelsPass : Sgrad_FunctionPass<"fuse-cpu-kernels"> {
  let summary = "Folds neighbouring ops into kernels that only the CPU has";
  let description = [{
    The transposes around a sparse product, which come of multiplying by a sparse
    matrix from the right, become a flag. The kernel then transposes one band at a
    time, in cache. A dense product takes bf16 factors, and not their widened copies.

    ```mlir
    // Before
    %xt = linalg.generic ins(%x) { transpose }
    %yt = sgrad_rt.spmm %pattern, %values, %xt
    %y = linalg.generic ins(%yt) { transpose }
    // After
    %y = sgrad_rt.spmm %pattern, %values, %x {by_columns = true}
    ```
  }];
}

def NarrowHalvesPass : Sgrad_FunctionPass<"narrow-halves"> {
  let summary = "Lets kernels read and write f16 and bf16 themselves";
  let description = [{
    Gathers, views, slices and updates take the half tensor and not its widened copy. So do
    sparse x dense products and, on a GPU, dense products and sparse convolutions.
    `sgrad-fuse-elementwise` then moves most other conversions into loop nests.

    ```mlir
    // Before
    %0 = linalg.generic ins(%values) { arith.extf }
    %1 = linalg.generic ins(%x) { arith.extf }
    %2 = sgrad_rt.spmm %pattern, %0, %1
    %y = linalg.generic ins(%2) { arith.truncf }
    // After
    %y = sgrad_rt.spmm %pattern, %values, %x
    ```
  }];
  let options = [cudaOption];
}

def FuseElementwisePass : Sgrad_FunctionPass<"fuse-elementwise"> {
  let summary = "Fuses `linalg.generic` ops, without computing anything twice";
  let description = [{
    Merges an elementwise op into the loop nest that reads its result, so that
    the intermediate tensor is never stored. If that result has later uses too, the
    fused op gives both. An op is not fused into a broadcast of its result, which
    would repeat its work.

    ```mlir
    // Before
    %t = linalg.generic ins(%x) { math.exp }
    %y = linalg.generic ins(%t, %b) { arith.addf }
    // After
    %y = linalg.generic ins(%x, %b) { math.exp, arith.addf }
    ```
  }];
}

def KeepGraphWorkPass : Sgrad_FunctionPass<"keep-graph-work"> {
  let summary = "Keeps work on index tensors from one call to the next";
  let description = [{
    What is computed from sizes and from the parameters marked `sgrad.keep` alone,
    such as self loops, degrees and groupings, moves to the start of the function.
    It runs only if the device has not seen those parameters' contents before.
    Parameters that never meet are kept apart, so new labels do not cost the graph.

    ```mlir
    // Before
    %order, %offsets = sgrad_rt.group %target, %n
    // After, in outline
    %found = sgrad_rt.recall %target, %n
    %tape = scf.if %is_found { %found } else { sgrad_rt.group, sgrad_rt.keep }
    %order, %offsets = sgrad_rt.pop %tape
    ```
  }];
}

def SplitBackwardPass : Sgrad_ModulePass<"split-backward"> {
  let summary = "Cuts a vjp function into a forward and a backward one";
  let description = [{
    The cut is at `sgrad_rt.suspend`, and comes after fusion. So the forward
    function saves at most what the whole would have held at that point: node
    features, groupings and tapes, but no messages. With `recomputes`, it saves
    no activation that is a cheap function of tensors that it saves anyway.

    ```mlir
    // Before
    func.func @f_forward(%x, %dy) { %y = ...; sgrad_rt.suspend %y; %dx = ... }
    // After
    func.func @f_forward(%x) { %y = ...; return %y, %saved }
    func.func @f_backward(%saved, %dy) { %dx = ...; return %dx }
    ```
  }];
  let options = [
    Option<"recomputes", "recomputes", "bool", "false",
           "Compute cheap activations again in the backward function">
  ];
}

def HoistInvariantsPass : Sgrad_FunctionPass<"hoist-invariants"> {
  let summary = "Moves work that does not change out of loops";
  let description = [{
    A training loop would otherwise transpose its graph and check its indices at
    every step. Upstream's pass moves only ops that cannot fail. This one moves
    checks too, in their order, and so runs the moved ops only if the loop runs.

    ```mlir
    // Before
    scf.for %i = %c0 to %n step %c1 {
      %transposed, %order = sgrad_rt.permute %pattern
      ...
    }
    // After
    scf.if %n_is_positive {
      %transposed, %order = sgrad_rt.permute %pattern
      scf.for %i = %c0 to %n step %c1 { ... }
    }
    ```
  }];
}

//===----------------------------------------------------------------------===//
// Buffers
//===----------------------------------------------------------------------===//

def BufferizePass : Sgrad_ModulePass<"bufferize"> {
  let summary = "Gives each tensor a buffer";
  let description = [{
    Runs upstream's One-Shot Bufferize. A function writes only to those of its
    arguments that are marked `sgrad.donate`, and a runtime call other than
    `overwrite` allocates its own results.

    ```mlir
    // Before
    %empty = tensor.empty() : tensor<4xf32>
    %y = linalg.generic ins(%x) outs(%empty)
    // After
    %y = memref.alloc() : memref<4xf32>
    linalg.generic ins(%x) outs(%y)
    ```
  }];
  let dependentDialects = [
    "::mlir::bufferization::BufferizationDialect",
    "::mlir::memref::MemRefDialect", "::sgrad::SgradDialect"
  ];
}

def ReuseBuffersPass : Sgrad_FunctionPass<"reuse-buffers"> {
  let summary = "Runs an elementwise op in place when its input is not used again";
  let description = [{
    This saves an allocation, and writes to memory that is already in the cache. An
    op whose result would be copied over the slice that it reads writes there itself.

    ```mlir
    // Before
    %p = sgrad_rt.gemm %x, %w
    %y = memref.alloc()
    linalg.generic ins(%p) outs(%y)
    // After
    %p = sgrad_rt.gemm %x, %w
    linalg.generic ins(%p) outs(%p)
    ```
  }];
}

def PlaceReleasesPass : Sgrad_FunctionPass<"place-releases"> {
  let summary = "Releases each buffer after its last use";
  let description = [{
    Buffers, patterns, rulebooks and tapes are reference counted, because callers
    and patterns share them. Each op result, and each value that a loop carries,
    owns one reference. Function arguments and views own none.

    ```mlir
    // Before
    %h = sgrad_rt.gemm %x, %w
    %y = sgrad_rt.gemm %h, %w
    // After
    %h = sgrad_rt.gemm %x, %w
    %y = sgrad_rt.gemm %h, %w
    sgrad_rt.release %h
    ```
  }];
}

//===----------------------------------------------------------------------===//
// Code generation
//===----------------------------------------------------------------------===//

def GenerateLoopsPass : Sgrad_FunctionPass<"generate-loops"> {
  let summary = "Turns `linalg` ops into loops over independent tasks";
  let description = [{
    On the CPU a task is a row, which LLVM vectorises; on a GPU it is a thread,
    which takes 16 bytes of neighbouring elements.
    A long reduction is cut into chunks by its sizes alone, so its order of
    summation does not depend on the threads. A sum with one output and more than
    32 terms, or a dynamic number of them, accumulates in f64.

    With `fuse-rows`, a reduction along rows shares one kernel with the loop nests
    before and after it that work on the same rows. That kernel takes a few rows at a
    time through all the nests, while those rows are in the cache. On a GPU,
    elementwise ops on any reduction's results run in its kernel too.

    ```mlir
    // Before
    linalg.generic ins(%x : memref<700xf32>) outs(%y) { math.exp }
    // After
    sgrad_rt.parallel %c700 work %cost {
    ^bb0(%begin: index, %end: index):
      scf.for %i = %begin to %end step %c1 { memref.load, math.exp, memref.store }
    }
    ```
  }];
  let options = [
    cudaOption,
    Option<"fusesRows", "fuse-rows", "bool", "false",
           "Fuse reductions along rows with their neighbours">
  ];
  let dependentDialects = ["::mlir::LLVM::LLVMDialect", "::sgrad::SgradDialect"];
}

def MergeLaunchesPass : Sgrad_FunctionPass<"merge-launches"> {
  let summary = "Runs independent kernels in one launch, on a GPU";
  let description = [{
    A launch takes microseconds however little it does. So a kernel waits until an
    op needs its result, and the waiting kernels that do not depend on each other
    become one, in which each has a range of the tasks. An optimiser's updates of
    all parameters are then one launch.

    ```mlir
    // Before
    sgrad_rt.parallel %c40 work %0 { first }
    sgrad_rt.parallel %c7 work %1 { second }
    // After
    sgrad_rt.parallel %c71 work %2 { first for the tasks [0, 40), second for [64, 71) }
    ```
  }];
}

def OutlineKernelsPass : Sgrad_ModulePass<"outline-kernels"> {
  let summary = "Moves each loop nest into a function";
  let description = [{
    A thread pool or a GPU can then run it. Equal nests share one function, so the
    layers of a deep model are compiled once.

    ```mlir
    // Before
    sgrad_rt.parallel %c700 work %cost { ... }
    // After
    sgrad_rt.launch @kernel0(%x, %y) tasks %c700 work %cost
    ```
  }];
}

def CallExternalsPass : Sgrad_ModulePass<"call-externals"> {
  let summary = "Has the runtime call the functions that have no body";
  let description = [{
    The runtime finds such a function by its name among those that the host has
    registered, so the machine code holds no address of it.

    ```mlir
    // Before
    func.func private @f(f32) -> f32
    %y = call @f(%x)
    // After
    %y = sgrad_rt.external %x {callee = "f", takes = ..., gives = ...}
    ```
  }];
}

def WrapEntryPointsPass : Sgrad_ModulePass<"wrap-entry-points"> {
  let summary = "Adds the functions that the runtime calls";
  let description = [{
    Every entry point gets the same signature, and exchanges its arguments and
    results with the runtime. The function's own body gets one more argument, the
    depth of calls, so that an endless recursion is an error.

    ```mlir
    // Before
    func.func @main(%x: f32) -> f32
    // After
    func.func @sgrad.entry.main() {
      %x = sgrad_rt.arguments
      %y = call @sgrad.body.main(%x, %c0)
      sgrad_rt.results %y
      return
    }
    ```
  }];
}

def ConvertToLLVMPass : Sgrad_ModulePass<"convert-to-llvm"> {
  let summary = "Lowers to the LLVM dialect";
  let description = [{
    Each `sgrad_rt` op becomes a call of the runtime's C function of that name.
    For a GPU, the outlined kernels are compiled to PTX, which the module holds as
    a string.

    ```mlir
    // Before
    %y = sgrad_rt.gemm %x, %w
    // After
    llvm.call @sgrad_rt_gemm(%context, ...)
    ```
  }];
  let options = [cudaOption];
  let dependentDialects = [
    "::mlir::LLVM::LLVMDialect", "::mlir::cf::ControlFlowDialect",
    "::sgrad::SgradDialect"
  ];
}

#endif // SPARSEGRAD_TRANSFORMS_PASSES_TD
