; What Rust cannot say, for NVIDIA GPUs.

target triple = "nvptx64-nvidia-cuda"

define internal ptr @glue.generic(ptr %stack) alwaysinline nounwind {
  ret ptr %stack
}

define internal void @glue.fence_block() alwaysinline nounwind {
  fence syncscope("block") acq_rel
  ret void
}
