// The compiled kernels: a fatbin for each .cu file.
#pragma once

extern "C" {
extern const unsigned long long doppio_attention_image[];
extern const unsigned long long doppio_elementwise_image[];
extern const unsigned long long doppio_fused_ops_image[];
extern const unsigned long long doppio_matmul_4bit_image[];
extern const unsigned long long doppio_movement_image[];
extern const unsigned long long doppio_normalization_image[];
extern const unsigned long long doppio_paged_attention_image[];
extern const unsigned long long doppio_reduction_image[];
extern const unsigned long long doppio_sample_image[];
extern const unsigned long long doppio_window_image[];
}

namespace doppio::cuda {

constexpr const void* kImages[] = {doppio_attention_image,       doppio_elementwise_image,
                                   doppio_fused_ops_image,       doppio_matmul_4bit_image,
                                   doppio_movement_image,        doppio_normalization_image,
                                   doppio_paged_attention_image, doppio_reduction_image,
                                   doppio_sample_image,          doppio_window_image};

}  // namespace doppio::cuda
