// A model's metadata, as the C API shows it.
#pragma once

#include <doppio/doppio.h>

#include "formats/model_file.h"

namespace doppio::api {

class MetadataView {
 public:
  explicit MetadataView(ModelMetadata metadata) : owned_(std::move(metadata)) {
    const auto view_of = [](const std::string& string) {
      return doppio_string{string.c_str(), string.size()};
    };
    for (const auto& [key, value] : owned_.properties) properties_.push_back({view_of(key), view_of(value)});
    view_ = {view_of(owned_.producer_name),
             view_of(owned_.producer_version),
             view_of(owned_.domain),
             view_of(owned_.description),
             view_of(owned_.graph_name),
             view_of(owned_.graph_description),
             owned_.version,
             properties_.data(),
             properties_.size()};
  }
  MetadataView(const MetadataView&) = delete;
  MetadataView& operator=(const MetadataView&) = delete;

  const doppio_metadata* get() const { return &view_; }

 private:
  ModelMetadata owned_;
  std::vector<doppio_property> properties_;
  doppio_metadata view_;
};

}  // namespace doppio::api
