; What Rust cannot say, for AMD GPUs.

target datalayout = "e-p3:32:32-p5:32:32-i64:64-A5-G1"
target triple = "amdgcn-amd-amdhsa"

define internal ptr @glue.generic(ptr addrspace(5) %stack) alwaysinline nounwind {
  %generic = addrspacecast ptr addrspace(5) %stack to ptr
  ret ptr %generic
}

define internal void @glue.fence_block() alwaysinline nounwind {
  fence syncscope("workgroup") acq_rel
  ret void
}

define internal ptr @glue.hidden_arguments() alwaysinline nounwind {
  %constant = call ptr addrspace(4) @llvm.amdgcn.implicitarg.ptr()
  %generic = addrspacecast ptr addrspace(4) %constant to ptr
  ret ptr %generic
}
