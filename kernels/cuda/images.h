// The compiled kernels: a fatbin, or the text of PTX, for each .cu file.
#pragma once

#ifdef DOPPIO_CUDA_USES_PTX
using DoppioImageUnit = char;
#else
using DoppioImageUnit = unsigned long long;
#endif

extern "C" {
extern const DoppioImageUnit doppio_attention_image[];
extern const DoppioImageUnit doppio_batch_product_image[];
extern const DoppioImageUnit doppio_dense_product_image[];
extern const DoppioImageUnit doppio_depthwise_image[];
extern const DoppioImageUnit doppio_elementwise_image[];
extern const DoppioImageUnit doppio_expert_blocks_image[];
extern const DoppioImageUnit doppio_experts_image[];
extern const DoppioImageUnit doppio_fused_ops_image[];
extern const DoppioImageUnit doppio_half_attention_image[];
extern const DoppioImageUnit doppio_matmul_4bit_image[];
extern const DoppioImageUnit doppio_movement_image[];
extern const DoppioImageUnit doppio_normalization_image[];
extern const DoppioImageUnit doppio_paged_attention_image[];
extern const DoppioImageUnit doppio_persistent_image[];
extern const DoppioImageUnit doppio_prompt_attention_image[];
extern const DoppioImageUnit doppio_random_image[];
extern const DoppioImageUnit doppio_recurrence_image[];
extern const DoppioImageUnit doppio_reduction_image[];
extern const DoppioImageUnit doppio_retile_image[];
extern const DoppioImageUnit doppio_sample_image[];
extern const DoppioImageUnit doppio_select_positions_image[];
extern const DoppioImageUnit doppio_slot_layers_image[];
extern const DoppioImageUnit doppio_ttt_image[];
extern const DoppioImageUnit doppio_updates_image[];
extern const DoppioImageUnit doppio_window_image[];
}

namespace doppio::cuda {

constexpr const void* kImages[] = {
    doppio_attention_image,        doppio_elementwise_image,   doppio_fused_ops_image,
    doppio_half_attention_image,   doppio_random_image,        doppio_matmul_4bit_image,
    doppio_movement_image,         doppio_normalization_image, doppio_paged_attention_image,
    doppio_recurrence_image,       doppio_reduction_image,     doppio_sample_image,
    doppio_updates_image,          doppio_window_image,        doppio_experts_image,
    doppio_slot_layers_image,      doppio_expert_blocks_image, doppio_select_positions_image,
    doppio_retile_image,           doppio_ttt_image,           doppio_batch_product_image,
    doppio_prompt_attention_image, doppio_dense_product_image, doppio_depthwise_image,
    doppio_persistent_image};

}  // namespace doppio::cuda
