//===- RuntimeCalls.cpp - Calls into the runtime's C ABI ------------------===//
//
// Lowers each sgrad_rt call, and `memref.alloc`, to a call of the runtime
// library. The operands are stored on the stack as descriptors, and the results
// loaded from the descriptors after them. lib/Runtime/ABI.h describes the
// convention.
//
//     %n = sgrad_rt.level_size %pattern {level = 1}
//
// becomes, with the call's context and the number of operands,
//
//     llvm.store %pattern, %descriptors
//     llvm.call @sgrad_rt_level_size(%context, %descriptors, %c1, %level)
//     %n = llvm.load <the second descriptor's scalar>
//
//===----------------------------------------------------------------------===//

#include "RuntimeCalls.h"

#include "SparseGrad/Conversion/RuntimeTypes.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/Conversion/LLVMCommon/MemRefBuilder.h"
#include "mlir/Conversion/LLVMCommon/Pattern.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/DialectResourceBlobManager.h"

using namespace mlir;

namespace sgrad {

static Value getInteger(ImplicitLocOpBuilder &b, int64_t value) {
  return LLVM::ConstantOp::create(b, b.getI64Type(), value);
}

static Value getField(ImplicitLocOpBuilder &b, Value base, size_t offset) {
  if (offset == 0)
    return base;
  return LLVM::GEPOp::create(b, base.getType(), b.getI8Type(), base,
                             LLVM::GEPArg(int32_t(offset)));
}

//===----------------------------------------------------------------------===//
// RuntimeSymbols
//===----------------------------------------------------------------------===//

void RuntimeSymbols::call(ImplicitLocOpBuilder &b, Operation *op,
                          StringRef name, ValueRange arguments, bool canFail) {
  SmallVector<Value> all{
      op->getParentOfType<FunctionOpInterface>().getArgument(0)};
  llvm::append_range(all, arguments);
  LLVM::LLVMFuncOp &function = functions[name];
  if (!function) {
    auto top = OpBuilder::atBlockBegin(module.getBody());
    SmallVector<Type> types(ValueRange(all).getTypes());
    function = LLVM::LLVMFuncOp::create(
        top, module.getLoc(), ("sgrad_rt_" + name).str(),
        LLVM::LLVMFunctionType::get(b.getType<LLVM::LLVMVoidType>(), types));
  }
  static_assert(offsetof(SgradContext, site) == 0);
  if (canFail)
    LLVM::StoreOp::create(
        b, getAddress(b, b.getStringAttr(formatSite(op->getLoc()))), all[0]);
  LLVM::CallOp::create(b, function, all);
}

Value RuntimeSymbols::getAddress(ImplicitLocOpBuilder &b, Attribute constant) {
  LLVM::GlobalOp &global = constants[constant];
  if (!global) {
    Type type;
    if (auto text = dyn_cast<StringAttr>(constant)) {
      constant = b.getStringAttr(text.str() + '\0');
      type = LLVM::LLVMArrayType::get(b.getI8Type(), text.size() + 1);
    } else {
      auto elements = cast<ElementsAttr>(constant);
      Type element = elements.getElementType();
      if (element.isIndex())
        element = b.getI64Type();
      if (auto resource = dyn_cast<DenseResourceElementsAttr>(constant)) {
        // A resource has a byte for each boolean already.
        if (element.isInteger(1))
          element = b.getI8Type();
        constant = DenseResourceElementsAttr::get(
            RankedTensorType::get(elements.size(), element),
            resource.getRawHandle());
      } else {
        auto dense = cast<DenseElementsAttr>(constant);
        constant = DenseElementsAttr::getFromRawBuffer(
            RankedTensorType::get(elements.size(), element),
            dense.getRawData());
      }
      type = LLVM::LLVMArrayType::get(element, elements.size());
    }
    auto top = OpBuilder::atBlockBegin(module.getBody());
    global = LLVM::GlobalOp::create(
        top, module.getLoc(), type, /*isConstant=*/true, LLVM::Linkage::Private,
        "sgrad.constant" + std::to_string(constants.size()), constant,
        /*alignment=*/8);
  }
  return LLVM::AddressOfOp::create(b, global);
}

Value RuntimeSymbols::getScratch(Operation *op, int64_t bytes) {
  auto function = op->getParentOfType<FunctionOpInterface>();
  LLVM::AllocaOp &space = scratch[function];
  auto b =
      ImplicitLocOpBuilder::atBlockBegin(function.getLoc(), &function.front());
  if (!space)
    space = LLVM::AllocaOp::create(b, b.getType<LLVM::LLVMPointerType>(),
                                   b.getI8Type(), getInteger(b, 0),
                                   /*alignment=*/8);
  auto size = space.getArraySize().getDefiningOp<LLVM::ConstantOp>();
  if (cast<IntegerAttr>(size.getValue()).getInt() < bytes)
    size.setValueAttr(b.getI64IntegerAttr(bytes));
  return space;
}

//===----------------------------------------------------------------------===//
// Descriptors
//===----------------------------------------------------------------------===//

namespace {

/// One call whose operands and results are passed as `SgradBuffer`s.
class RuntimeCallBuilder {
public:
  RuntimeCallBuilder(Operation *op, const LLVMTypeConverter &converter,
                     RuntimeSymbols &symbols, OpBuilder &builder)
      : op(op), converter(converter), symbols(symbols),
        b(op->getLoc(), builder) {}

  /// Calls the entry point `name`, with the attributes of `op` that it takes.
  /// `types` are those of the operands before conversion.
  FailureOr<SmallVector<Value>> build(StringRef name, TypeRange types,
                                      ValueRange operands, TypeRange results);

private:
  static constexpr size_t kOwner = offsetof(SgradBuffer, owner),
                          kData = offsetof(SgradBuffer, data),
                          kElement = offsetof(SgradBuffer, element),
                          kShape = offsetof(SgradBuffer, shape);

  void store(size_t offset, Value value) {
    LLVM::StoreOp::create(b, value, getField(b, scratch, offset));
  }
  Value load(size_t offset, Type type) {
    return LLVM::LoadOp::create(b, type, getField(b, scratch, offset));
  }
  void describe(size_t slot, Type type);
  void pack(size_t slot, Type type, Value value);
  Value unpack(size_t slot, Type type);
  Value convertAttribute(Attribute attr);

  Operation *op;
  const LLVMTypeConverter &converter;
  RuntimeSymbols &symbols;
  ImplicitLocOpBuilder b;
  Value scratch;
};

} // namespace

static LogicalResult checkPassable(Type type, Location loc) {
  auto memref = dyn_cast<MemRefType>(type);
  if (memref && memref.getRank() > SGRAD_MAX_RANK)
    return emitError(loc) << "a tensor of " << memref.getRank()
                          << " dimensions is too much";
  if (!isHandle(type) &&
      !findRuntimeElement(memref ? memref.getElementType() : type))
    return emitError(loc) << "cannot pass " << type << " to the runtime";
  return success();
}

/// Writes the element type and the rank, which are adjacent, in one store.
void RuntimeCallBuilder::describe(size_t slot, Type type) {
  SgradBuffer header{};
  auto memref = dyn_cast<MemRefType>(type);
  header.element = isHandle(type)
                       ? SGRAD_I64
                       : getRuntimeElement(getElementTypeOrSelf(type));
  header.rank = memref           ? int32_t(memref.getRank())
                : isHandle(type) ? SGRAD_HANDLE_RANK
                                 : SGRAD_SCALAR_RANK;
  int64_t bits;
  static_assert(kShape - kElement == sizeof(bits));
  std::memcpy(&bits, reinterpret_cast<char *>(&header) + kElement,
              sizeof(bits));
  store(slot + kElement, getInteger(b, bits));
}

void RuntimeCallBuilder::pack(size_t slot, Type type, Value value) {
  describe(slot, type);
  if (isHandle(type))
    return store(slot + kOwner, value);
  auto memref = dyn_cast<MemRefType>(type);
  if (!memref)
    return store(slot + kShape, type.isInteger(1) ? LLVM::ZExtOp::create(
                                                        b, b.getI8Type(), value)
                                                  : value);
  MemRefDescriptor descriptor(value);
  store(slot + kOwner, descriptor.allocatedPtr(b, b.getLoc()));
  store(slot + kData, descriptor.alignedPtr(b, b.getLoc()));
  for (auto [dim, size] : llvm::enumerate(memref.getShape()))
    store(slot + kShape + dim * sizeof(int64_t),
          ShapedType::isStatic(size) ? getInteger(b, size)
                                     : descriptor.size(b, b.getLoc(), dim));
}

Value RuntimeCallBuilder::unpack(size_t slot, Type type) {
  Type converted = converter.convertType(type), pointer = scratch.getType();
  auto memref = dyn_cast<MemRefType>(type);
  if (!memref)
    return load(slot + (isHandle(type) ? kOwner : kShape), converted);
  Location loc = b.getLoc();
  auto descriptor = MemRefDescriptor::poison(b, loc, converted);
  descriptor.setAllocatedPtr(b, loc, load(slot + kOwner, pointer));
  descriptor.setAlignedPtr(b, loc, load(slot + kData, pointer));
  descriptor.setConstantOffset(b, loc, 0);
  Value stride = getInteger(b, 1);
  for (int64_t dim : llvm::reverse(llvm::seq(memref.getRank()))) {
    Value size =
        memref.isDynamicDim(dim)
            ? load(slot + kShape + dim * sizeof(int64_t), b.getI64Type())
            : getInteger(b, memref.getDimSize(dim));
    descriptor.setSize(b, loc, dim, size);
    descriptor.setStride(b, loc, dim, stride);
    if (dim > 0)
      stride = LLVM::MulOp::create(b, stride, size);
  }
  return descriptor;
}

Value RuntimeCallBuilder::convertAttribute(Attribute attr) {
  if (auto integer = dyn_cast<IntegerAttr>(attr))
    return getInteger(b, integer.getValue().getZExtValue());
  if (auto real = dyn_cast<FloatAttr>(attr))
    return LLVM::ConstantOp::create(b, real);
  if (auto function = dyn_cast<FlatSymbolRefAttr>(attr))
    return LLVM::AddressOfOp::create(b, scratch.getType(), function);
  if (auto list = dyn_cast<DenseI64ArrayAttr>(attr)) {
    SmallVector<int64_t> counted{list.size()};
    llvm::append_range(counted, list.asArrayRef());
    attr = b.getI64TensorAttr(counted);
  }
  return symbols.getAddress(b, attr);
}

FailureOr<SmallVector<Value>> RuntimeCallBuilder::build(StringRef name,
                                                        TypeRange types,
                                                        ValueRange operands,
                                                        TypeRange results) {
  for (Type type : llvm::concat<const Type>(SmallVector<Type>(types),
                                            SmallVector<Type>(results)))
    if (failed(checkPassable(type, op->getLoc())))
      return failure();

  constexpr size_t kSize = sizeof(SgradBuffer);
  size_t first = operands.size() * kSize;
  scratch = symbols.getScratch(op, first + results.size() * kSize);
  for (auto [i, type, operand] : llvm::enumerate(types, operands))
    pack(i * kSize, type, operand);
  for (auto [i, type] : llvm::enumerate(results))
    if (isa<MemRefType>(type))
      describe(first + i * kSize, type);

  SmallVector<Value> arguments{scratch, getInteger(b, operands.size())};
  for (StringRef attr : rt::getSignature(name).attributes)
    arguments.push_back(convertAttribute(op->getAttr(attr)));
  symbols.call(b, op, name, arguments);

  SmallVector<Value> unpacked;
  for (auto [i, type] : llvm::enumerate(results))
    unpacked.push_back(unpack(first + i * kSize, type));
  return unpacked;
}

//===----------------------------------------------------------------------===//
// Patterns
//===----------------------------------------------------------------------===//

namespace {
class HostOpLowering : public ConversionPattern {
public:
  HostOpLowering(const LLVMTypeConverter &converter, RuntimeSymbols &symbols,
                 const KernelFields &kernelFields, bool cuda)
      : ConversionPattern(converter, MatchAnyOpTypeTag(), /*benefit=*/2,
                          &converter.getContext()),
        converter(converter), symbols(symbols), kernelFields(kernelFields),
        cuda(cuda) {}

  LogicalResult
  matchAndRewrite(Operation *op, ArrayRef<Value> operands,
                  ConversionPatternRewriter &rewriter) const override;

private:
  using Results = FailureOr<SmallVector<Value>>;

  Results lowerAlloc(ImplicitLocOpBuilder &b, memref::AllocOp op,
                     ValueRange operands) const;
  Results lowerAccess(ImplicitLocOpBuilder &b, Operation *op,
                      ValueRange operands) const;
  void lowerLaunch(ImplicitLocOpBuilder &b, rt::LaunchOp op,
                   ValueRange operands) const;

  const LLVMTypeConverter &converter;
  RuntimeSymbols &symbols;
  const KernelFields &kernelFields;
  bool cuda;
};
} // namespace

HostOpLowering::Results HostOpLowering::lowerAlloc(ImplicitLocOpBuilder &b,
                                                   memref::AllocOp op,
                                                   ValueRange operands) const {
  SmallVector<Value> sizes;
  for (auto [dim, size] : llvm::enumerate(op.getType().getShape()))
    sizes.push_back(ShapedType::isStatic(size)
                        ? getInteger(b, size)
                        : operands[op.getType().getDynamicDimIndex(dim)]);
  return RuntimeCallBuilder(op, converter, symbols, b)
      .build("allocate", TypeRange(sizes), sizes, op.getType());
}

/// A load or a store of an element in the device's memory.
HostOpLowering::Results HostOpLowering::lowerAccess(ImplicitLocOpBuilder &b,
                                                    Operation *op,
                                                    ValueRange operands) const {
  unsigned isStore = isa<memref::StoreOp>(op);
  auto type = cast<MemRefType>(op->getOperand(isStore).getType());
  Value address = LLVM::getStridedElementPtr(b, b.getLoc(), converter, type,
                                             operands[isStore],
                                             operands.drop_front(isStore + 1));
  auto cellType = MemRefType::get({}, type.getElementType());
  Value owner = MemRefDescriptor(operands[isStore]).allocatedPtr(b, b.getLoc());
  SmallVector<Value> values{MemRefDescriptor::fromStaticShape(
      b, b.getLoc(), converter, cellType, owner, address)};
  SmallVector<Type> types{cellType};
  if (isStore) {
    values.push_back(operands[0]);
    types.push_back(type.getElementType());
  }
  return RuntimeCallBuilder(op, converter, symbols, b)
      .build(isStore ? "store" : "load", types, values, op->getResultTypes());
}

void HostOpLowering::lowerLaunch(ImplicitLocOpBuilder &b, rt::LaunchOp op,
                                 ValueRange operands) const {
  rt::LaunchOp::Adaptor adaptor(operands, op);
  ValueRange captures = adaptor.getArguments();
  Value launch = symbols.getScratch(op, sizeof(SgradLaunch) +
                                            captures.size() * sizeof(int64_t));
  Value slots = getField(b, launch, sizeof(SgradLaunch));
  for (auto [i, type, capture] :
       llvm::enumerate(op.getArguments().getTypes(), captures)) {
    Value value = isa<MemRefType>(type)
                      ? MemRefDescriptor(capture).alignedPtr(b, b.getLoc())
                      : capture;
    if (type.isInteger(1))
      value = LLVM::ZExtOp::create(b, b.getI8Type(), value);
    LLVM::StoreOp::create(b, value, getField(b, slots, i * sizeof(int64_t)));
  }
  auto set = [&](size_t offset, Value value) {
    LLVM::StoreOp::create(b, value, getField(b, launch, offset));
  };
  KernelValues kernel = kernelFields(b, op.getKernel());
  set(offsetof(SgradLaunch, kernel.run), kernel.run);
  set(offsetof(SgradLaunch, kernel.ptx), kernel.ptx);
  set(offsetof(SgradLaunch, kernel.name), kernel.name);
  set(offsetof(SgradLaunch, tasks), adaptor.getTasks());
  set(offsetof(SgradLaunch, work), adaptor.getWork());
  set(offsetof(SgradLaunch, slots), slots);
  set(offsetof(SgradLaunch, numSlots), getInteger(b, captures.size()));
  symbols.call(b, op, "launch", launch);
}

LogicalResult
HostOpLowering::matchAndRewrite(Operation *op, ArrayRef<Value> operands,
                                ConversionPatternRewriter &rewriter) const {
  ImplicitLocOpBuilder b(op->getLoc(), rewriter);
  Results results = SmallVector<Value>();
  StringRef name = op->getName().stripDialect();
  if (op->hasTrait<RuntimeCall>()) {
    results =
        RuntimeCallBuilder(op, converter, symbols, b)
            .build(name, op->getOperandTypes(), operands, op->getResultTypes());
  } else if (isa<rt::RetainOp, rt::ReleaseOp>(op)) {
    Value owner = operands[0];
    if (isa<MemRefType>(op->getOperand(0).getType()))
      owner = MemRefDescriptor(owner).allocatedPtr(b, b.getLoc());
    symbols.call(b, op, name, owner, /*canFail=*/false);
  } else if (auto launch = dyn_cast<rt::LaunchOp>(op)) {
    lowerLaunch(b, launch, operands);
  } else if (auto alloc = dyn_cast<memref::AllocOp>(op)) {
    results = lowerAlloc(b, alloc, operands);
  } else if (cuda && isa<memref::LoadOp, memref::StoreOp>(op)) {
    results = lowerAccess(b, op, operands);
  } else {
    return failure();
  }
  if (failed(results))
    return failure();
  rewriter.replaceOp(op, *results);
  return success();
}

void populateRuntimeCallPatterns(const LLVMTypeConverter &converter,
                                 RuntimeSymbols &symbols,
                                 const KernelFields &kernelFields, bool cuda,
                                 RewritePatternSet &patterns) {
  patterns.add<HostOpLowering>(converter, symbols, kernelFields, cuda);
}

} // namespace sgrad
