doppio_component(formats
  SOURCES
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
    signature.cc
    tensor_file.cc
  USES graph
  LINKS ONNX::onnx_proto protobuf::libprotobuf)
