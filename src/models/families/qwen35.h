// Later families start from Qwen3.5's keys and names.
#pragma once

#include "models/family.h"

namespace doppio::models::qwen35 {

void convert35(Conversion& conversion);
void rearrange35(CheckpointIndex& index);

Family with_images(Family family, std::string_view model_type);
Family dense_family();
Families families();

}  // namespace doppio::models::qwen35
