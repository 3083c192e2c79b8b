// RUN: sgrad-opt %s --sgrad-call-externals | FileCheck %s --implicit-check-not=@host

!v = tensor<?xf32>

func.func private @host(!v) -> !v

// A function with a body is called as before.
// CHECK-LABEL: @inner
// CHECK:       sgrad_rt.external %arg0 {callee = "host", gives = array<i64: {{.*}}>, takes = array<i64: {{.*}}>}
// CHECK-LABEL: @main
// CHECK:       call @inner
func.func private @inner(%x: !v) -> !v {
  %y = call @host(%x) : (!v) -> !v
  return %y : !v
}

func.func @main(%x: !v) -> !v {
  %y = call @inner(%x) : (!v) -> !v
  return %y : !v
}
