// The environment, read as huggingface_hub reads it.
#pragma once

#include <initializer_list>
#include <string>

namespace doppio::hub {

using Variables = std::initializer_list<const char*>;

// The first of these that is set and not empty.
std::string first_variable(Variables names);

// The same, where ~ is the user's home.
std::string path_variable(Variables names);

// Whether that is 1, ON, YES or TRUE.
bool flag_variable(Variables names);

// $HF_HOME, or its default. Empty if the user has no home.
std::string hub_home();

}  // namespace doppio::hub
