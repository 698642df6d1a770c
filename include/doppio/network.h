/* doppio's C API for defining a network, which is saved as ONNX and then trained or run as any other model
 * is. doppio.h's conventions hold. A call that fails leaves the network as it was. */
#ifndef DOPPIO_NETWORK_H_
#define DOPPIO_NETWORK_H_

#include <doppio/doppio.h>

#ifdef __cplusplus
extern "C" {
#endif

/* One thread at a time may use a network. */
typedef struct doppio_network doppio_network;

/* A symbolic array: its type is known, but not its elements. It lives as long as its network, and serves no
 * other. */
typedef struct doppio_value doppio_value;

typedef struct doppio_network_options {
  size_t struct_size;
  uint64_t seed; /* A layer's first weights follow from this and its name. */
} doppio_network_options;

/* `options` may be NULL. */
DOPPIO_API doppio_status doppio_network_create(const doppio_network_options* options,
                                               doppio_network** network);
DOPPIO_API void doppio_network_release(doppio_network* network);

/* Its inferred type and shape. They live as long as the value. */
DOPPIO_API const doppio_port* doppio_value_port(const doppio_value* value);

/* A size of -1 is dynamic, and `dim_names` may give it a name, such as "batch". That list, or any entry of
 * it, may be NULL. */
DOPPIO_API doppio_status doppio_network_add_input(doppio_network* network, const char* name,
                                                  doppio_dtype dtype, const int64_t* shape,
                                                  const char* const* dim_names, size_t rank,
                                                  const doppio_value** value);

/* The next two copy the tensor. Training changes every parameter, which must be float32, and no constant. */
DOPPIO_API doppio_status doppio_network_add_constant(doppio_network* network, const doppio_tensor* tensor,
                                                     const doppio_value** value);
DOPPIO_API doppio_status doppio_network_add_parameter(doppio_network* network, const char* name,
                                                      const doppio_tensor* tensor,
                                                      const doppio_value** value);

/* An integer, float or string is a 0-d tensor, and a list is a 1-d one. One that is named "value" stays a
 * tensor, as ConstantOfShape takes it. */
typedef struct doppio_attribute {
  const char* name;
  const doppio_tensor* value;
} doppio_attribute;

/* Adds an ONNX operator that has no subgraph, as opset 21 or the first later one defines it. Another domain
 * goes before the name: "com.microsoft.Gelu". An omitted input is NULL. */
DOPPIO_API doppio_status doppio_network_add_operator(doppio_network* network, const char* op,
                                                     const doppio_value* const* inputs, size_t input_count,
                                                     const doppio_attribute* attributes,
                                                     size_t attribute_count, const doppio_value** outputs,
                                                     size_t output_count);

/* Adds a layer. Each of these takes one input, and computes what PyTorch's does:
 *
 *   kind          needs             may have
 *   linear        features          bias = 1, name
 *   conv          channels, kernel  stride = 1, padding = 0, dilation = 1, groups = 1, bias = 1, name
 *   max_pool      kernel            stride = kernel, padding = 0
 *   average_pool  kernel            stride = kernel, padding = 0
 *   batch_norm                      epsilon = 1e-5, momentum = 0.1, name
 *   layer_norm                      epsilon = 1e-5, bias = 1, name
 *   embedding     count, features   name
 *   attention     heads             causal = 0, bias = 1, name
 *   dropout                         rate = 0.5
 *   positions                       (it gives int64 0, 1, ... for each place on its input's axis 1)
 *
 * Windows and batch_norm take [batch,channels,...]; a window's options are one number, or one for each
 * further axis. linear and layer_norm work on the last axis, and attention on [batch,length,features].
 *
 * Parameters have PyTorch's names after the layer's, as in "linear1.weight". If one exists already, the layer
 * uses it: so layers of one name share their weights, and weights can be given beforehand. */
DOPPIO_API doppio_status doppio_network_add_layer(doppio_network* network, const char* kind,
                                                  const doppio_value* const* inputs, size_t input_count,
                                                  const doppio_attribute* options, size_t option_count,
                                                  const doppio_value** output);

/* `value` must be the result of a layer or an operator. Training's loss is of the first output. */
DOPPIO_API doppio_status doppio_network_add_output(doppio_network* network, const char* name,
                                                   const doppio_value* value);

/* Writes ONNX, without what no output depends on. The file is replaced atomically. */
DOPPIO_API doppio_status doppio_network_save(const doppio_network* network, const char* path);

#ifdef __cplusplus
}
#endif

#endif /* DOPPIO_NETWORK_H_ */
