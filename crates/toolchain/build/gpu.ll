
; What Rust cannot say, for any GPU.

@__outboard_dynamic_shared = external addrspace(3) global [0 x i8], align 16

define internal ptr @glue.dynamic_shared_memory() alwaysinline nounwind {
  ret ptr addrspacecast (ptr addrspace(3) @__outboard_dynamic_shared to ptr)
}

define internal void @glue.fence_system() alwaysinline nounwind {
  fence seq_cst
  ret void
}

; On both kinds of GPU, a va_list is the address of the packed arguments.
define weak_odr hidden i32 @printf(ptr %format, ...) nounwind {
  %list = alloca ptr, align 8, addrspace("A")
  %generic = call ptr @glue.generic(ptr addrspace("A") %list)
  call void @llvm.va_start.p0(ptr %generic)
  %arguments = load ptr, ptr %generic
  %result = call i32 @__outboard_print(ptr %format, ptr %arguments)
  ret i32 %result
}
