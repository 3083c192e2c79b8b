//===- OpBase.td - Base classes of sgrad_rt ops ------------*- tablegen -*-===//

#ifndef SPARSEGRAD_DIALECT_RT_OPBASE_TD
#define SPARSEGRAD_DIALECT_RT_OPBASE_TD

include "SparseGrad/Dialect/OpBase.td"

def Rt_Buffer : AnyTypeOf<[AnyRankedTensor, AnyMemRef], "tensor or memref">;
defvar Rt_Rule = DeclareOpInterfaceMethods<DifferentiableOpInterface>;

// Lowers to a call of `sgrad_rt_<mnemonic>`; see lib/Runtime/ABI.h.
def Rt_Call : Sgrad_Trait<"RuntimeCall">;

// Its buffers are not fresh: a pattern, a tape or its first operand has them too.
def Rt_SharedResults : Sgrad_Trait<"SharedResults">;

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

class Rt_CallOp<string mnemonic, string what, list<Trait> traits = []>
    : Rt_Op<mnemonic, traits # [Rt_Call]> {
  let summary = what;
}

// A call that is made for its effect.
class Rt_EffectOp<string mnemonic, string what>
    : Op<Rt_Dialect, mnemonic, [Rt_Call, MemoryEffects<[MemWrite]>]> {
  let summary = what;
  let assemblyFormat = 
      "operands attr-dict `:` functional-type(operands, results)";
}

#endif // SPARSEGRAD_DIALECT_RT_OPBASE_TD
