#include "formats/onnx/carried_files.h"

#include <onnx/onnx_pb.h>

#include "formats/onnx/wire.h"
#include "formats/signature.h"

namespace doppio::onnx_format {

std::map<std::string, std::string> read_carried_files(Bytes model) {
  using Entry = onnx::StringStringEntryProto;
  std::map<std::string, std::string> files;
  if (!recognize(model).empty()) return files;
  for (const std::string_view entry :
       find_fields(characters_of(model), onnx::ModelProto::kMetadataPropsFieldNumber)) {
    const std::vector<std::string_view> keys = find_fields(entry, Entry::kKeyFieldNumber);
    const std::vector<std::string_view> values = find_fields(entry, Entry::kValueFieldNumber);
    if (keys.empty() || !keys.back().starts_with(kCarriedFilePrefix)) continue;
    files[std::string(keys.back().substr(kCarriedFilePrefix.size()))] = values.empty() ? "" : values.back();
  }
  return files;
}

}  // namespace doppio::onnx_format
