doppio_component(formats
  SOURCES
    base64.cc
    data_url.cc
    gguf/metadata.cc
    gguf/reader.cc
    gguf/writer.cc
    harmless_keys.cc
    json.cc
    json_writer.cc
    model_file.cc
    npy.cc
    npy_header.cc
    npz.cc
    onnx/carried_files.cc
    onnx/document.cc
    onnx/external_locations.cc
    onnx/external_path.cc
    onnx/importer.cc
    onnx/protos.cc
    onnx/scope.cc
    onnx/tensor_reader.cc
    onnx/upgrade.cc
    onnx/value_file.cc
    onnx/wire.cc
    onnx/writer.cc
    printable.cc
    python_json.cc
    safetensors.cc
    signature.cc
    tensor_file.cc
    utf8.cc
    wav_writer.cc
  USES graph
  LINKS nlohmann_json::nlohmann_json ONNX::onnx_proto protobuf::libprotobuf)

# A module, since libzip brings a cryptography library that would slow every start.
if(NOT EMSCRIPTEN)
  doppio_find_library(zip zip.h)
  doppio_module(zip NOT_A_BACKEND SOURCES zip/module.cc LINKS system::zip)
endif()
