doppio_component(formats
  SOURCES
    gguf/metadata.cc
    gguf/reader.cc
    gguf/writer.cc
    harmless_keys.cc
    json.cc
    model_file.cc
    npy.cc
    npy_header.cc
    onnx/document.cc
    onnx/external_path.cc
    onnx/importer.cc
    onnx/protos.cc
    onnx/scope.cc
    onnx/tensor_reader.cc
    onnx/upgrade.cc
    onnx/value_file.cc
    onnx/wire.cc
    onnx/writer.cc
    python_json.cc
    safetensors.cc
    signature.cc
    tensor_file.cc
    utf8.cc
  USES graph
  LINKS nlohmann_json::nlohmann_json ONNX::onnx_proto protobuf::libprotobuf)
