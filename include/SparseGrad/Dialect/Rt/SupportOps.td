//===- SupportOps.td - Buffers, checks and loops -----------*- tablegen -*-===//

#ifndef SPARSEGRAD_DIALECT_RT_SUPPORTOPS_TD
#define SPARSEGRAD_DIALECT_RT_SUPPORTOPS_TD

include "SparseGrad/Dialect/Rt/OpBase.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"

//===----------------------------------------------------------------------===//
// Buffers
//===----------------------------------------------------------------------===//

def Rt_ViewOp : Rt_Op<"view", [Rt_Rule, Rt_SharedResults]> {
  let summary = "The same elements in another shape, without a copy";
  let description = "Unlike `tensor.reshape`, it takes its sizes as scalars.";
  let arguments = (ins AnyRankedTensor:$x, Variadic<Index>:$sizes);
  let results = (outs AnyRankedTensor:$result);
  let hasFolder = 1;
}

def Rt_TakeOp : Rt_Op<"take", [
    Rt_Rule, DeclareOpInterfaceMethods<DecomposableOpInterface>]> {
  let summary = "Picks slices by index: the adjoint of `scatter`";
  let description = "If `guarded`, a negative index gives zeros.";
  let arguments = (ins AnyRankedTensor:$x, AnyRankedTensor:$indices,
                       Sgrad_I64<"0">:$axis, Sgrad_Bool<>:$guarded);
  let results = (outs AnyRankedTensor:$result);
}

def Rt_ReadOp : Rt_Op<"read"> {
  let summary = "In a `linalg` body: an element if `guard` holds, or else zero";
  let arguments = (ins AnyTypeOf<[AnyRankedTensor, AnyMemRef]>:$x, I1:$guard,
                       Variadic<Index>:$indices);
  let results = (outs AnyType:$result);
}

def Rt_ConstantOp : Rt_CallOp<"constant", "Copies a constant to the device", [
    Rt_SizesOfResult, AllElementTypesMatch<["value", "result"]>,
    AllShapesMatch<["value", "result"]>]> {
  let arguments = (ins Variadic<Index>:$sizes, ElementsAttr:$value);
  let results = (outs Rt_Numbers<"*">:$result);
  let profiled = true;
}

def : Rt_Function<"allocate", "What `memref.alloc` lowers to",
    (ins Variadic<Index>:$sizes), (outs Rt_Numbers<"*">:$result)>;
def : Rt_Function<"load", "Reads one element of a device's memory",
    (ins Rt_Numbers<"">:$cell), (outs AnyType:$value)>;
def : Rt_Function<"store", "Writes one element of a device's memory",
    (ins Rt_Numbers<"">:$cell, AnyType:$value), (outs)>;

class Rt_CountOp<string mnemonic, string what>
    : Op<Rt_Dialect, mnemonic, [MemoryEffects<[MemWrite]>]> {
  let summary = what;
  let arguments = (ins AnyType:$value);
  let assemblyFormat = "$value attr-dict `:` type($value)";
}

def Rt_RetainOp : Rt_CountOp<"retain", "Takes a reference to a buffer or handle">;
def Rt_ReleaseOp : Rt_CountOp<"release", "Gives a reference up">;

//===----------------------------------------------------------------------===//
// Effects
//===----------------------------------------------------------------------===//

class Rt_HasPlaceholders<string text, string count> : Rt_Requires<
    "'" # text # "' has no more `{}`s than there are values for",
    "$" # text # ".count(\"{}\") <= " # count>;

def Rt_CheckOp : Rt_EffectOp<"check", "Fails unless a condition holds",
    [Rt_HasPlaceholders<"message", "getNumbers().size()">]> {
  let description = "Each `{}` in the message stands for the next number.";
  let arguments = (ins I1:$condition, Variadic<Index>:$numbers, StrAttr:$message);
}

def Rt_CheckRangeOp : Rt_EffectOp<"check_range",
    "Fails at an element outside [low, high], other than `exempt`",
    [Rt_HasPlaceholders<"message", "1 + getNumbers().size()">]> {
  let description = "The `{}`s in the message are the element, then the numbers.";
  let arguments = (ins Rt_Numbers<"*">:$x, F64:$low, F64:$high, F64:$exempt,
                       Variadic<Index>:$numbers, StrAttr:$message);
  let profiled = true;
}

def Rt_Printable : AnyTypeOf<[Rt_Numbers<"*">] # Sgrad_numbers,
                             "number, dense tensor or contiguous memref">;

def Rt_PrintOp : Rt_EffectOp<"print", "Prints a line, with a value for each `{}`",
    [Rt_HasPlaceholders<"format", "getValues().size()">]> {
  let arguments = (ins Variadic<Rt_Printable>:$values, StrAttr:$format);
}

def Rt_ArgumentsOp : Rt_EffectOp<"arguments", "What the host called with"> {
  let description = [{
    The code may overwrite the values at the positions `writable`. Those that the
    host has not donated are copies.
  }];
  let arguments = (ins DenseI64ArrayAttr:$writable);
  let results = (outs Variadic<AnyType>:$values);
}

def Rt_ResultsOp : Rt_EffectOp<"results", "Hands results to the host"> {
  let arguments = (ins Variadic<AnyType>:$values);
}

def Rt_ExternalOp : Rt_EffectOp<"external", "Calls a function of the host"> {
  let description = [{
    For each parameter in `takes` and each result in `gives`, the lists have the
    layout, the element type, the rank, the sparse rank and the sizes of its
    `SgradType`. The results are copies of what the host gave.
  }];
  let arguments = (ins Variadic<AnyType>:$inputs, StrAttr:$callee,
                       DenseI64ArrayAttr:$takes, DenseI64ArrayAttr:$gives);
  let results = (outs Variadic<AnyType>:$outputs);
  let profiled = true;
}

//===----------------------------------------------------------------------===//
// Tapes
//===----------------------------------------------------------------------===//

def Rt_EmptyTapeOp : Rt_CallOp<"empty_tape", "A tape of no iterations"> {
  let results = (outs Sgrad_Tape:$result);
  let assemblyFormat = "attr-dict `:` qualified(type($result))";
}

// Once sparse tensors are split, a tape's type lists nothing.
defvar matchesTape = Rt_Requires<"the values are what the tape's type lists", [{
  getTape().getType().getSaved().empty() ||
  areAlike(getValues().getTypes(), getTape().getType().getSaved())}]>;

def Rt_PushOp : Rt_CallOp<"push", "Appends one iteration's values",
                          [Rt_Rule, matchesTape]> {
  let arguments = (ins Sgrad_Tape:$tape, Variadic<AnyType>:$values);
  let results = (outs Sgrad_Tape:$result);
  let profiled = true;
}

def Rt_PopOp : Rt_CallOp<"pop", "Removes the last iteration's values",
                         [Rt_Rule, Rt_SharedResults, matchesTape]> {
  let arguments = (ins Sgrad_Tape:$tape);
  let results = (outs Sgrad_Tape:$rest, Variadic<AnyType>:$values);
}

def Rt_TapeLengthOp : Rt_CallOp<"tape_length", "How many iterations it holds"> {
  let arguments = (ins Sgrad_Tape:$tape);
  let results = (outs Index:$result);
}

//===----------------------------------------------------------------------===//
// Values that outlive a call
//===----------------------------------------------------------------------===//

def Rt_SuspendOp : Op<Rt_Dialect, "suspend", [MemoryEffects<[MemWrite]>]> {
  let summary = "Marks where the forward pass ends";
  let description = [{
    In a vjp function, it takes the results. `sgrad-split-backward` moves what
    follows it to the function `backward`. `num_arguments` counts the parameters
    that are not cotangents, and `num_outputs` the results that are not gradients.
  }];
  let arguments = (ins Variadic<AnyType>:$values, StrAttr:$backward,
                       Sgrad_I64<>:$num_arguments, Sgrad_I64<>:$num_outputs);
  let assemblyFormat = "$values attr-dict (`:` type($values)^)?";
}

def Rt_BoxOp : Rt_CallOp<"box", "A tensor that stands for a tape",
                         [Rt_SharedResults]> {
  let description = "Unlike a handle, it can cross an entry point.";
  let arguments = (ins Sgrad_Tape:$tape);
  let results = (outs Rt_Mask<"1">:$result);
}

def Rt_UnboxOp : Rt_CallOp<"unbox", "The tape that a box stands for"> {
  let arguments = (ins Rt_Mask<"1">:$box);
  let results = (outs Sgrad_Tape:$result);
}

def Rt_KeepOp : Rt_CallOp<"keep", "Stores values on the device, under their keys"> {
  let description = [{
    The first of `values` are keys, which determine the others. It gives a tape of
    one iteration that holds them all, and has copied what belongs to the caller.
  }];
  let arguments = (ins Variadic<AnyType>:$values, Sgrad_I64<>:$id);
  let results = (outs Sgrad_Tape:$result);
}

def Rt_RecallOp : Rt_CallOp<"recall", "Finds what `keep` has stored"> {
  let description = [{
    It gives the tape of a `keep` with this `id` whose keys had the same contents,
    or else an empty one.
  }];
  let arguments = (ins Variadic<AnyType>:$keys, Sgrad_I64<>:$id);
  let results = (outs Sgrad_Tape:$result);
  let profiled = true;
}

//===----------------------------------------------------------------------===//
// Generated kernels
//===----------------------------------------------------------------------===//

def Rt_ParallelOp : Op<Rt_Dialect, "parallel", [
    SingleBlock, NoTerminator, RecursiveMemoryEffects]> {
  let summary = "Runs independent tasks";
  let description = [{
    The body runs the tasks from its first argument up to its second. `work`
    estimates the scalar operations of all tasks together.
  }];
  let arguments = (ins Index:$tasks, Index:$work);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$tasks `work` $work attr-dict-with-keyword $region";
}

def Rt_ExchangeOp : Op<Rt_Dialect, "exchange", [
    AllTypesMatch<["value", "result"]>, MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "In a GPU's kernel: the value of a neighbouring task";
  let description = [{
    Tasks form aligned groups of `lanes`, a power of two up to 32, all of which
    must reach this op. Task i gets the value of task `i xor distance` in its group.
  }];
  let arguments = (ins AnyTypeOf<Sgrad_numbers>:$value, Index:$distance,
                       Index:$lanes);
  let results = (outs AnyTypeOf<Sgrad_numbers>:$result);
  let assemblyFormat = "$value `,` $distance `of` $lanes attr-dict `:` type($value)";
}

def Rt_BarrierOp : Op<Rt_Dialect, "barrier", [MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "In a GPU's kernel: waits for the neighbouring tasks";
  let description = [{
    The groups are those of `exchange`. After this op, a task sees what the others
    in its group have stored before it.
  }];
  let arguments = (ins Index:$lanes);
  let assemblyFormat = "$lanes attr-dict";
}

def Rt_LaunchOp : Op<Rt_Dialect, "launch"> {
  let summary = "An outlined `parallel`";
  let description = [{
    The kernel takes a range of tasks, then the arguments. It sees each memref as
    the rank-0 memref at its base.
  }];
  let arguments = (ins FlatSymbolRefAttr:$kernel, Index:$tasks, Index:$work,
                       Variadic<AnyType>:$arguments);
  let assemblyFormat = [{
    $kernel `(` $arguments `)` `tasks` $tasks `work` $work attr-dict
    (`:` type($arguments)^)?
  }];
}

#endif // SPARSEGRAD_DIALECT_RT_SUPPORTOPS_TD
