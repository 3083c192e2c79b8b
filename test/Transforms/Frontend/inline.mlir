// RUN: sgrad-opt %s --sgrad-inline | FileCheck %s --check-prefixes=CHECK,ALL
// RUN: sgrad-opt %s --sgrad-inline=keep-custom-gradients | FileCheck %s --check-prefixes=CHECK,KEEP

// CHECK-LABEL: @main
// CHECK-NEXT: math.sin
// ALL-NEXT:   math.sin
// KEEP-NEXT:  call @custom
// CHECK-NEXT: call @recursive
func.func @main(%x: f32) -> f32 {
  %0 = call @plain(%x) : (f32) -> f32
  %1 = call @custom(%0) : (f32) -> f32
  %2 = call @recursive(%1) : (f32) -> f32
  return %2 : f32
}

func.func private @plain(%x: f32) -> f32 {
  %0 = math.sin %x : f32
  return %0 : f32
}

func.func private @custom(%x: f32) -> f32 attributes {sgrad.gradient = @plain} {
  %0 = call @plain(%x) : (f32) -> f32
  return %0 : f32
}

func.func private @recursive(%x: f32) -> f32 {
  %0 = call @recursive(%x) : (f32) -> f32
  return %0 : f32
}
