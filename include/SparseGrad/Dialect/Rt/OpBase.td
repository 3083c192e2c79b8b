//===- OpBase.td - Base classes of sgrad_rt ops ------------*- tablegen -*-===//
//
// Most sgrad_rt ops lower to one call of the runtime library. The op's record is
// the only declaration of that call: scripts/generate_calls.py turns it into the
// C entry point, the struct of arguments that the kernels take, and the signature
// that the verifier and the lowering read. docs/internals/adding-an-op.md has an example.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_DIALECT_RT_OPBASE_TD
#define SPARSEGRAD_DIALECT_RT_OPBASE_TD

include "SparseGrad/Dialect/OpBase.td"

//===----------------------------------------------------------------------===//
// Operands and attributes
//===----------------------------------------------------------------------===//

// A dense tensor or, after bufferization, a contiguous memref.
//
// `shape` has a word for each dimension: a number, a name, or `_` for any size.
// One word may end in `*`, and then stands for any number of dimensions. Static
// sizes of one name must agree throughout the op, so "B* N _" and "B* N" have
// the same leading sizes and differ in rank by one.
class Rt_BufferOf<list<Type> elements, string what, string shape>
    : Type<And<[CPred<"::sgrad::rt::isBuffer($_self)">,
                SubstLeaves<"$_self", "::mlir::getElementTypeOrSelf($_self)",
                            AnyTypeOf<elements>.predicate>]>,
           "dense tensor or contiguous memref of " # what> {
  string dims = shape;
  // An op's buffers with this bit must all have one element type.
  bit sharesElement = false;
}

let sharesElement = true in {
class Rt_Floats<string shape> : Rt_BufferOf<Sgrad_floats, "floats", shape>;
class Rt_Numbers<string shape>
    : Rt_BufferOf<Sgrad_numbers, "floats or integers", shape>;
}
class Rt_Sums<string shape> : Rt_BufferOf<Sgrad_floats, "floats", shape>;
class Rt_Indices<string shape> : Rt_BufferOf<[I32, I64], "i32 or i64", shape>;
class Rt_I32s<string shape> : Rt_BufferOf<[I32], "i32", shape>;
class Rt_I64s<string shape> : Rt_BufferOf<[I64], "i64", shape>;
class Rt_Mask<string shape> : Rt_BufferOf<[I1], "i1", shape>;

// One of `choices`, by default the first. A kernel gets it as an enum.
class Rt_Choice<list<string> choices> : Sgrad_Choice<choices> {
  list<string> cases = choices;
}

//===----------------------------------------------------------------------===//
// Traits
//===----------------------------------------------------------------------===//

defvar Rt_Rule = DeclareOpInterfaceMethods<DifferentiableOpInterface>;

// Lowers to a call of `sgrad_rt_<mnemonic>`; see lib/Runtime/ABI.h.
def Rt_Call : Sgrad_Trait<"RuntimeCall">;

// Its buffers are not fresh: a pattern, a tape or its first operand has them too.
def Rt_SharedResults : Sgrad_Trait<"SharedResults">;

// A rule that the operands' shapes cannot state. `condition` is C++ in a method
// of the op, and may use the helpers of Signature.h.
class Rt_Requires<string what, code condition>
    : PredOpTrait<what, CPred<condition>>;

// The kernel takes half types, and its result may then be f32. Its arguments get
// the field `widens`, which says so.
def Rt_Widens : Sgrad_Trait<"Widens">;

defvar Rt_SizesOfResult = Rt_Requires<"'sizes' has one size for each dimension",
    "int64_t(getSizes().size()) == rankOf(getResult())">;

//===----------------------------------------------------------------------===//
// Ops
//===----------------------------------------------------------------------===//

// What the generator needs beside `arguments` and `results`. Only the last
// operand, and the last result, may be optional or variadic.
class Rt_Callee {
  // The header of Runtime/Kernels/ that declares it, if each device has its own
  // kernel. Without a family, it is one function of lib/Runtime/HostCalls.
  string family = "";
  // Whether `--profile` times it.
  bit profiled = false;
  // An existing struct that a kernel returns, and its field for each result.
  // Without one, several results get a struct of their own.
  string resultStruct = "";
  list<string> resultFields = [];
}

// Works on tensors and, after bufferization, on memrefs. Only then does it have
// effects: it reads its operands and allocates its results.
class Rt_Op<string mnemonic, list<Trait> traits = []>
    : Op<Rt_Dialect, mnemonic,
         traits # [DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let assemblyFormat =
      "operands attr-dict `:` functional-type(operands, results)";
  let extraClassDefinition = [{
    void $cppClass::getEffects(Effects &effects) {
      getBufferEffects(*this, effects);
    }
  }];
}

// A call that is the same for every device.
class Rt_CallOp<string mnemonic, string what, list<Trait> traits = []>
    : Rt_Op<mnemonic, traits # [Rt_Call, Sgrad_NoUnknownAttributes]>,
      Rt_Callee {
  let summary = what;
}

// A call of the kernel that the device has registered for this op.
class Rt_KernelOp<string kernelFamily, string mnemonic, string what,
                  list<Trait> traits = []> : Rt_CallOp<mnemonic, what, traits> {
  let family = kernelFamily;
  let profiled = true;
}

// A call that is made for its effect.
class Rt_EffectOp<string mnemonic, string what, list<Trait> traits = []>
    : Op<Rt_Dialect, mnemonic, traits # [Rt_Call, Sgrad_NoUnknownAttributes,
                                         MemoryEffects<[MemWrite]>]>,
      Rt_Callee {
  let summary = what;
  let assemblyFormat =
      "operands attr-dict `:` functional-type(operands, results)";
}

// A call without an op, which the lowering of an upstream op makes.
class Rt_Function<string name, string what, dag takes, dag gives> : Rt_Callee {
  string opName = name;
  string summary = what;
  string description = "";
  dag arguments = takes;
  dag results = gives;
}

#endif // SPARSEGRAD_DIALECT_RT_OPBASE_TD
