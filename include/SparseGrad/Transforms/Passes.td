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

def PreparePass : Sgrad_ModulePass<"prepare"> {
  let summary = "Raises or refuses upstream ops";
  let description = [{
    `linalg.matmul` on sparse operands and `sparse_tensor.convert` become `sgrad`
    ops. Any other upstream op on a sparse tensor, and any op or type that cannot
    run, is refused by name. It runs before any folding, since upstream folders
    take no notice of an encoding.
  }];
}

def InlinePass : Sgrad_ModulePass<"inline"> {
  let summary = "Inlines every call that is not recursive";
  let options = [
    Option<"keepCustomGradients", "keep-custom-gradients", "bool", "false",
           "Leave calls of functions that have an 'sgrad.gradient'">
  ];
}

def InsertChecksPass : Sgrad_FunctionPass<"insert-checks"> {
  let summary = "Makes upstream ops fail with a message, not misbehave";
  let description = [{
    Checks the sizes, indices, divisors and steps that upstream ops take on trust.
  }];
}

def SimplifyPass : Sgrad_FunctionPass<"simplify"> {
  let summary = "Folds, merges equal ops and checks, and removes dead code";
  let description = [{
    Unlike `canonicalize`, it never makes a size more static: that would change
    which dimensions broadcast, and miscompile a loop whose tensor grows.
  }];
}

def SinkMasksPass : Sgrad_FunctionPass<"sink-masks"> {
  let summary = "Computes a masked dense expression at the mask's entries only";
  let description = [{
    Moves `mask_as`, and the mask that a sparse factor implies, up through
    pointwise ops, broadcasts, transposes, sums and products. A remark points at
    each dense temporary of a gigabyte or more that remains.
  }];
}

def FuseAttentionPass : Sgrad_FunctionPass<"fuse-attention"> {
  let summary = "Turns scores, softmax, dropout and aggregation into `attention`";
  let description = [{
    Scores are a dot product or a sum of a row's and a column's number, with any
    constant scaling and one `leaky_relu`. Expects masks to have been sunk.
  }];
}

def FoldTransposesPass : Sgrad_FunctionPass<"fold-transposes"> {
  let summary = "Lets products read a transposed sparse matrix where it lies";
}

def AutodiffPass : Sgrad_ModulePass<"autodiff"> {
  let summary = "Derives gradients in reverse mode";
  let description = [{
    Replaces each `value_and_grad` and `vjp` by a call of a new function, which
    holds the forward ops and then the backward ops of the wanted gradients.

    With `func=f wrt=0,1`, it also adds `@f_vjp`. That takes f's arguments and a
    cotangent for each floating-point result, and gives f's results and gradients.
  }];
  let options = [
    Option<"function", "func", "std::string", "", "A function to differentiate">,
    ListOption<"wrt", "wrt", "int64_t",
               "Its parameters to differentiate; by default all that can be">,
    Option<"sinksMasks", "sink-masks", "bool", "true",
           "Sink masks first, so that no gradient is larger than its mask">
  ];
}

def CheckFinitePass : Sgrad_FunctionPass<"check-finite"> {
  let summary = "Fails at the first op that gives a NaN or an infinity";
}

def DecomposePass : Sgrad_FunctionPass<"decompose"> {
  let summary = "Rewrites ops as kernels, pattern ops and `linalg.generic`";
  let description = "Each op's run-time checks come before its decomposition.";
}

def DropAssumptionsPass : Sgrad_FunctionPass<"drop-assumptions"> {
  let summary = "Leaves LLVM nothing to assume about a user's values";
  let description = [{
    LLVM would delete the check of an index that comes from an undefined result. So
    a shift by the width or more moves every bit out, a conversion to an integer
    saturates and takes NaN to 0, and promises are dropped: `nsw`, `nuw`, `exact`,
    `nnan`, `ninf` and all discardable attributes. Runs after `sgrad-decompose`.
  }];
}

def SplitPatternsPass : Sgrad_ModulePass<"split-patterns"> {
  let summary = "Passes each sparse tensor as a pattern and its values";
  let description = "Runs after `sgrad-decompose`, and leaves no sparse type.";
}

def FuseKernelsPass : Sgrad_FunctionPass<"fuse-kernels"> {
  let summary = "Folds neighbours into the hand-tuned kernels";
  let description = [{
    Scale, bias and (leaky) ReLU join a sparse product, its two gradients become
    one kernel, and transposes become flags of a dense product.
  }];
}

def FuseElementwisePass : Sgrad_FunctionPass<"fuse-elementwise"> {
  let summary = "Fuses `linalg.generic` ops, without computing anything twice";
}

def HoistInvariantsPass : Sgrad_FunctionPass<"hoist-invariants"> {
  let summary = "Moves pattern work, checks and other invariants out of loops";
  let description = "A loop that may not run at all gets a guard.";
}

def BufferizePass : Sgrad_ModulePass<"bufferize"> {
  let summary = "One-shot bufferization, with read-only arguments";
  let dependentDialects = [
    "::mlir::bufferization::BufferizationDialect",
    "::mlir::memref::MemRefDialect", "::sgrad::SgradDialect"
  ];
}

def ReuseBuffersPass : Sgrad_FunctionPass<"reuse-buffers"> {
  let summary = "Runs an elementwise op in place when its input dies";
}

def GenerateLoopsPass : Sgrad_FunctionPass<"generate-loops"> {
  let summary = "Turns `linalg` ops into independent tasks";
  let description = [{
    Long reductions are cut into stages by their sizes alone, so the order of
    summation is fixed. Sums of f32 accumulate in f64.
  }];
  let options = [cudaOption];
}

def OutlineKernelsPass : Sgrad_ModulePass<"outline-kernels"> {
  let summary = "Moves each loop nest into a function, which equal nests share";
}

def WrapEntryPointsPass : Sgrad_ModulePass<"wrap-entry-points"> {
  let summary = "Adds the functions that the runtime calls";
}

def PlaceReleasesPass : Sgrad_FunctionPass<"place-releases"> {
  let summary = "Releases each buffer and handle after its last use";
  let description = [{
    Buffers, patterns, rulebooks and tapes are reference counted. Each result, and
    each value that a loop carries, holds one reference. Arguments and views borrow.
  }];
}

def ConvertToLLVMPass : Sgrad_ModulePass<"convert-to-llvm"> {
  let summary = "Lowers to the LLVM dialect and the runtime's C ABI";
  let options = [cudaOption];
  let dependentDialects = [
    "::mlir::LLVM::LLVMDialect", "::mlir::cf::ControlFlowDialect",
    "::sgrad::SgradDialect"
  ];
}

#endif // SPARSEGRAD_TRANSFORMS_PASSES_TD
