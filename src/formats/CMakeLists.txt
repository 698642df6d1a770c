doppio_component(formats
  SOURCES
    gguf/metadata.cc
    gguf/reader.cc
    gguf/writer.cc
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
    safetensors.cc
    signature.cc
    tensor_file.cc
  USES graph
  LINKS nlohmann_json::nlohmann_json ONNX::onnx_proto protobuf::libprotobuf)
