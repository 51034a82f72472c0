"""vLLM's Qwen3.5 for NVIDIA GPUs, told that FlashInfer is there, so that its blocks return partial sums."""

from vllm.models.qwen3_5.nvidia import model

model.flashinfer_trtllm_fused_allreduce_norm = "never called: the fused function has a plain path"
Qwen3_5ForCausalLM = model.Qwen3_5ForCausalLM
