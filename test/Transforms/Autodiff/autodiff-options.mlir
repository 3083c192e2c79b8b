// RUN: sgrad-opt %s --sgrad-autodiff='func=f wrt=1' | FileCheck %s
// RUN: not sgrad-opt %s --sgrad-autodiff=func=g 2>&1 | FileCheck %s --check-prefix=MISSING

// CHECK: func.func @f_vjp(%arg0: f32, %arg1: f64, %arg2: f64) -> (f64, f64)
// MISSING: there is no function 'g'
func.func @f(%unused: f32, %x: f64) -> f64 {
  %0 = math.sin %x : f64
  return %0 : f64
}
