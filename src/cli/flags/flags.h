// Every flag of the command. gflags holds each one's value, default and description.
#pragma once

#include <gflags/gflags_declare.h>

#include <string>
#include <string_view>
#include <vector>

DECLARE_string(adapter);
DECLARE_double(atol);
DECLARE_uint32(batch);
DECLARE_bool(bgr);
DECLARE_string(cache);
DECLARE_uint32(chunks);
DECLARE_uint32(context);
DECLARE_uint32(cpu_layers);
DECLARE_bool(no_ttt);
DECLARE_double(crop);
DECLARE_string(device);
DECLARE_bool(dot);
DECLARE_string(draft);
DECLARE_string(draw);
DECLARE_bool(dynamic);
DECLARE_string(engine_dir);
DECLARE_string(filter);
DECLARE_string(fit);
DECLARE_bool(force);
DECLARE_double(frequency_penalty);
DECLARE_uint32(gen_tokens);
DECLARE_string(gpu_memory);
DECLARE_bool(ignore_end);
DECLARE_string(image);
DECLARE_string(imatrix);
DECLARE_bool(json);
DECLARE_string(labels);
DECLARE_uint32(max_tokens);
DECLARE_string(mean);
DECLARE_uint32(memory_limit);
DECLARE_double(min_p);
DECLARE_double(min_score);
DECLARE_uint32(nesting_limit);
DECLARE_bool(no_engine);
DECLARE_string(output);
DECLARE_string(output_dir);
DECLARE_uint32(penalty_window);
DECLARE_string(precision);
DECLARE_double(presence_penalty);
DECLARE_string(profile);
DECLARE_string(projector);
DECLARE_string(prompt);
DECLARE_string(prompt_file);
DECLARE_uint32(prompt_tokens);
DECLARE_bool(raw);
DECLARE_bool(reference);
DECLARE_double(repeat_penalty);
DECLARE_double(rescale);
DECLARE_bool(resident);
DECLARE_double(rtol);
DECLARE_int32(runs);
DECLARE_uint32(sample_rate);
DECLARE_double(scaled_tol);
DECLARE_uint64(seed);
DECLARE_string(shape);
DECLARE_bool(similarity);
DECLARE_string(size);
DECLARE_string(std);
DECLARE_string(stop);
DECLARE_string(system);
DECLARE_double(temperature);
DECLARE_string(text);
DECLARE_string(text_pair);
DECLARE_int32(threads);
DECLARE_int32(top);
DECLARE_uint32(top_k);
DECLARE_double(top_p);
DECLARE_string(type);
DECLARE_string(wav);
DECLARE_string(weights);
DECLARE_double(bits);
DECLARE_double(max_error);

namespace doppio::cli {

struct Flag {
  std::string name;         // With dashes between its words, and none before it.
  std::string value;        // What help calls its value; empty for a switch. FILE and DIR complete as paths.
  std::string suggestions;  // Values to complete, separated by spaces.
  std::string description;  // With the default, unless that is empty, zero or off.

  std::string synopsis() const { return "--" + name + (value.empty() ? "" : " " + value); }
};

Flag describe_flag(std::string_view name);

// Throws UsageError if the flag cannot have this value.
void set_flag(std::string_view name, const std::string& value);

bool was_given(std::string_view name);

// Throws UsageError if one of `flags` was given: they are no use with `model`, such as "an ONNX model".
void refuse_flags(std::initializer_list<std::string_view> flags, std::string_view model);

// The library takes a zero as "off" or as its default, which is not what someone who writes it means.
void refuse_zero(std::string_view name, double value);

// Of a flag that may be repeated.
std::vector<std::string> every_value(std::string_view name);

}  // namespace doppio::cli
