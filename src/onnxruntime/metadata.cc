// OrtModelMetadata, which is doppio's Metadata.

#include "onnxruntime/entry.h"
#include "onnxruntime/session.h"

namespace doppio::ort {
namespace {

void get_metadata(const Session& session, Metadata*& result) {
  result = new Metadata(session.model.metadata());
}

template <std::string Metadata::*field>
void get_text(const Metadata& metadata, Allocator& allocator, char*& result) {
  result = copy_text(allocator, metadata.*field);
}

void find_property(const Metadata& metadata, Allocator& allocator, std::string_view key, char*& result) {
  const auto found = metadata.properties.find(std::string(key));
  result = found != metadata.properties.end() ? copy_text(allocator, found->second) : nullptr;
}

void list_properties(const Metadata& metadata, Allocator& allocator, char**& result, int64_t& count) {
  std::vector<Allocation<char>> keys;
  keys.reserve(metadata.properties.size());
  for (const auto& [key, value] : metadata.properties)
    keys.emplace_back(copy_text(allocator, key), Deallocation{&allocator});

  result = allocate_array<char*>(allocator, keys.size()).release();
  for (size_t index = 0; index < keys.size(); ++index) result[index] = keys[index].release();
  count = std::ssize(keys);
}

}  // namespace

void add_metadata_entries(Table& table) {
  table.add<get_metadata>("SessionGetModelMetadata");
  table.add_destructor<Metadata>("ReleaseModelMetadata");
  table.add<get_text<&Metadata::producer_name>>("ModelMetadataGetProducerName");
  table.add<get_text<&Metadata::graph_name>>("ModelMetadataGetGraphName");
  table.add<get_text<&Metadata::domain>>("ModelMetadataGetDomain");
  table.add<get_text<&Metadata::description>>("ModelMetadataGetDescription");
  table.add<get_text<&Metadata::graph_description>>("ModelMetadataGetGraphDescription");
  table.add_getter<&Metadata::version>("ModelMetadataGetVersion");
  table.add<find_property>("ModelMetadataLookupCustomMetadataMap");
  table.add<list_properties>("ModelMetadataGetCustomMetadataMapKeys");
}

}  // namespace doppio::ort
