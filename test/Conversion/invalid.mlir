// RUN: sgrad-opt %s --sgrad-convert-to-llvm --verify-diagnostics

func.func @f(%x: f80) {
  // expected-error @+2 {{cannot pass 'f80' to the runtime}}
  // expected-error @+1 {{failed to legalize}}
  sgrad_rt.results %x : (f80) -> ()
  return
}
