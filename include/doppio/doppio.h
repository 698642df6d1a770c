/* doppio's C API, which is also its ABI.
 *
 * This header has tensors and models. Beside it are language.h, network.h, train.h, engine.h, quantize.h,
 * tokenizer.h, media.h and hub.h. In all of them:
 *
 * - A function that can fail returns a doppio_status and leaves its results untouched on failure;
 *   doppio_last_error() then names the cause. No pointer may be NULL, unless its comment says so or it is a
 *   list of nothing.
 * - A result that is not const is the caller's, to be given to its type's _release function, which also takes
 *   NULL. One that is const is the library's, and its comment says how long it lasts.
 * - Option structs start with their own size, so that they can grow: zero one, set `struct_size`, then set
 *   what you need. Zero is each option's default. A struct that the library hands out alone, by pointer, may
 *   gain members at its end.
 * - A callback is given the `user` pointer of its struct. */
#ifndef DOPPIO_DOPPIO_H_
#define DOPPIO_DOPPIO_H_

#include <stddef.h>
#include <stdint.h>

#define DOPPIO_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors ---- */

typedef enum doppio_status {
  DOPPIO_OK = 0,
  DOPPIO_ERROR_INVALID_ARGUMENT = 1, /* An option or input does not suit the call or the model. */
  DOPPIO_ERROR_IO = 2,               /* A file cannot be opened, read or written. */
  DOPPIO_ERROR_INVALID_FILE = 3,     /* A model or tensor file is malformed. */
  DOPPIO_ERROR_UNSUPPORTED = 4,      /* Valid, but this build cannot do it. */
  DOPPIO_ERROR_DEVICE = 5,           /* A device is absent or failed. */
  DOPPIO_ERROR_LIMIT = 6,            /* Out of memory, or past a limit in doppio_model_options. */
  DOPPIO_ERROR_CANCELLED = 7,        /* A callback asked to stop. */
  DOPPIO_ERROR_INTERNAL = 8          /* A fault in doppio, or an exception from a callback. */
} doppio_status;

/* The message of this thread's latest failure; valid until its next one. Control codes are spelled out. */
DOPPIO_API const char* doppio_last_error(void);

/* ---- Tensors ---- */

/* Element types have ONNX's numbers. Those under 8 bits are packed, first element in the low bits. */
typedef enum doppio_dtype {
  DOPPIO_UNDEFINED = 0,
  DOPPIO_FLOAT32 = 1,
  DOPPIO_UINT8 = 2,
  DOPPIO_INT8 = 3,
  DOPPIO_UINT16 = 4,
  DOPPIO_INT16 = 5,
  DOPPIO_INT32 = 6,
  DOPPIO_INT64 = 7,
  DOPPIO_STRING = 8, /* Each element is a `const doppio_string*`. */
  DOPPIO_BOOL = 9,
  DOPPIO_FLOAT16 = 10,
  DOPPIO_FLOAT64 = 11,
  DOPPIO_UINT32 = 12,
  DOPPIO_UINT64 = 13,
  DOPPIO_COMPLEX64 = 14,
  DOPPIO_COMPLEX128 = 15,
  DOPPIO_BFLOAT16 = 16,
  DOPPIO_FLOAT8_E4M3FN = 17,
  DOPPIO_FLOAT8_E4M3FNUZ = 18,
  DOPPIO_FLOAT8_E5M2 = 19,
  DOPPIO_FLOAT8_E5M2FNUZ = 20,
  DOPPIO_UINT4 = 21,
  DOPPIO_INT4 = 22,
  DOPPIO_FLOAT4_E2M1 = 23,
  DOPPIO_FLOAT8_E8M0 = 24,
  DOPPIO_UINT2 = 25,
  DOPPIO_INT2 = 26,
  DOPPIO_SEQUENCE = 1000, /* A list of tensors or maps: shape [length], read with doppio_tensor_item(). */
  DOPPIO_NONE = 1001,     /* An empty optional. A full one is the value that it holds. */
  DOPPIO_MAP = 1002 /* Shape [pairs]. Item 0 is the vector of its keys, and item 1 that of its values. */
} doppio_dtype;

/* "float32", "int64" and so on. */
DOPPIO_API const char* doppio_dtype_name(doppio_dtype dtype);

/* Bytes, which need not end in a NUL. */
typedef struct doppio_string {
  const char* data;
  size_t size;
} doppio_string;

/* A dense, row-major array, in host memory unless it was made on a device. */
typedef struct doppio_tensor doppio_tensor;

/* A tensor of zeros (or of empty strings). */
DOPPIO_API doppio_status doppio_tensor_create(doppio_dtype dtype, const int64_t* shape, size_t rank,
                                              doppio_tensor** tensor);
/* A tensor over the caller's memory, which is not copied and must outlive it. */
DOPPIO_API doppio_status doppio_tensor_wrap(doppio_dtype dtype, const int64_t* shape, size_t rank, void* data,
                                            doppio_tensor** tensor);
/* The same over memory of a device: "cuda" or "cuda:N". Only a model on that device takes it. */
DOPPIO_API doppio_status doppio_tensor_wrap_device(doppio_dtype dtype, const int64_t* shape, size_t rank,
                                                   void* data, const char* device, doppio_tensor** tensor);
/* A copy in the memory of "cpu", "cuda[:N]" or "vulkan[:N]". Whatever writes the source must have finished.
 */
DOPPIO_API doppio_status doppio_tensor_copy_to(const doppio_tensor* source, const char* device,
                                               doppio_tensor** tensor);
/* A tensor of copies of `strings`, one for each element of the shape. */
DOPPIO_API doppio_status doppio_tensor_create_strings(const doppio_string* strings, const int64_t* shape,
                                                      size_t rank, doppio_tensor** tensor);
/* A sequence that shares the memory of `items`. */
DOPPIO_API doppio_status doppio_tensor_create_sequence(const doppio_tensor* const* items, size_t count,
                                                       doppio_tensor** sequence);
/* A map that shares the memory of two vectors. The keys are int64 or strings, and all differ. */
DOPPIO_API doppio_status doppio_tensor_create_map(const doppio_tensor* keys, const doppio_tensor* values,
                                                  doppio_tensor** map);
/* Another handle for the same elements. */
DOPPIO_API doppio_status doppio_tensor_share(const doppio_tensor* source, doppio_tensor** tensor);
/* A copy with another numeric type. Fails, naming the value, if one would change by more than rounding
 * to a narrower floating-point type. */
DOPPIO_API doppio_status doppio_tensor_convert(const doppio_tensor* source, doppio_dtype dtype,
                                               doppio_tensor** tensor);
DOPPIO_API void doppio_tensor_release(doppio_tensor* tensor);

/* What these point to lives as long as the tensor. */
DOPPIO_API doppio_dtype doppio_tensor_dtype(const doppio_tensor* tensor);
DOPPIO_API size_t doppio_tensor_rank(const doppio_tensor* tensor);
DOPPIO_API const int64_t* doppio_tensor_shape(const doppio_tensor* tensor);
DOPPIO_API size_t doppio_tensor_element_count(const doppio_tensor* tensor);
DOPPIO_API size_t doppio_tensor_byte_count(const doppio_tensor* tensor);
DOPPIO_API void* doppio_tensor_data(const doppio_tensor* tensor);
/* Where the data is: "cpu", "cuda:N" or "vulkan:N". */
DOPPIO_API const char* doppio_tensor_device(const doppio_tensor* tensor);
/* A new handle to one item of a sequence or a map. */
DOPPIO_API doppio_status doppio_tensor_item(const doppio_tensor* sequence, size_t index,
                                            doppio_tensor** item);

/* What a model takes or gives. */
typedef struct doppio_port {
  const char* name;
  doppio_dtype dtype;           /* DOPPIO_UNDEFINED if the file does not say. */
  int64_t rank;                 /* -1 if any rank will do. */
  const int64_t* shape;         /* -1 where a dimension is dynamic. */
  const char* const* dim_names; /* A dynamic dimension's name, or "". */
  int is_optional;              /* Not zero if it may be left out, or be DOPPIO_NONE. */
  const char* description;      /* Such as "float32[batch,3,224,224]". */
  doppio_dtype item_dtype;      /* Of a sequence's items. */
  doppio_dtype key_dtype;       /* These two are of a map, or of a sequence's maps. */
  doppio_dtype value_dtype;
} doppio_port;

/* Reads a NumPy .npy file or an ONNX .pb file. A .pb file does not say whether it holds a tensor, a map, a
 * sequence or an optional, so it is read as `port` declares; with NULL, as a tensor. From a .npz file it
 * reads the array that the path names, as in "data.npz:x", or else the port's, or else the only one. */
DOPPIO_API doppio_status doppio_tensor_load(const char* path, const doppio_port* port,
                                            doppio_tensor** tensor);
/* Like doppio_tensor_load(), but a .npy file stays on the disk, so it may be larger than memory. The tensor
 * must not be written to, and its elements may be unaligned. */
DOPPIO_API doppio_status doppio_tensor_map(const char* path, doppio_tensor** tensor);

typedef struct doppio_tensor_options {
  size_t struct_size;
  const doppio_port* port; /* As for doppio_tensor_load(). */
  uint64_t memory_limit;   /* Bytes for an array of a .npz file. 0: the machine's memory. */
  int stays_on_disk;       /* Not zero: as doppio_tensor_map(). */
} doppio_tensor_options;

/* The general form of those two. `options` may be NULL. */
DOPPIO_API doppio_status doppio_tensor_load_with(const char* path, const doppio_tensor_options* options,
                                                 doppio_tensor** tensor);
/* Calls `visit` for each array of a .npz file, and never for a file of another kind. */
DOPPIO_API doppio_status doppio_list_arrays(const char* path, void (*visit)(void* user, const char* name),
                                            void* user);
/* Writes ONNX's format if the path ends in .pb, otherwise NumPy's. The file is replaced atomically. */
DOPPIO_API doppio_status doppio_tensor_save(const char* path, const doppio_tensor* tensor);

/* ---- Custom operators ---- */

/* One run of a node. Its inputs must not be changed, and no tensor from it may be used after it. */
typedef struct doppio_call doppio_call;

/* An operator that a program brings with a model. It runs on the CPU, maybe on several threads at once. */
typedef struct doppio_operator {
  size_t struct_size;
  const char* name; /* With its domain: "org.example.Snake". */
  /* Creates and fills each output, or calls doppio_call_fail(). */
  void (*run)(void* user, doppio_call* call);
  void* user;
  /* Not zero: every output has the first input's dtype and shape, so what follows can be optimised. */
  int keeps_type;
} doppio_operator;

/* The inputs include those that are omitted. */
DOPPIO_API size_t doppio_call_input_count(const doppio_call* call);
DOPPIO_API size_t doppio_call_output_count(const doppio_call* call);

/* The next three give new handles, to be released. This one gives NULL for an omitted input. */
DOPPIO_API doppio_status doppio_call_input(const doppio_call* call, size_t index, doppio_tensor** input);
/* An integer, float or string as a 0-d tensor of int64, float32 or string; a list as a 1-d one; NULL if the
 * node has no such attribute. */
DOPPIO_API doppio_status doppio_call_attribute(const doppio_call* call, const char* name,
                                               doppio_tensor** value);
/* Zeros, for the operator to fill. They cannot be strings. */
DOPPIO_API doppio_status doppio_call_create_output(doppio_call* call, size_t index, doppio_dtype dtype,
                                                   const int64_t* shape, size_t rank, doppio_tensor** output);
/* Makes the model's run fail with this message, once the operator returns. */
DOPPIO_API void doppio_call_fail(doppio_call* call, const char* message);

/* ---- Models ---- */

/* What products are computed in. A model's inputs and outputs keep their types. */
typedef enum doppio_precision {
  DOPPIO_PRECISION_MODEL = 0, /* Compute as the model says. */
  DOPPIO_PRECISION_FP32 = 1,
  DOPPIO_PRECISION_FP16 = 2,
  DOPPIO_PRECISION_BF16 = 3,
  DOPPIO_PRECISION_TF32 = 4,
  /* On CUDA, for a model with FP8 weights: their activations are rounded to it too. */
  DOPPIO_PRECISION_FP8 = 5
} doppio_precision;

/* How a download from the hub goes. See hub.h. */
typedef struct doppio_download {
  const char* file;
  uint64_t done; /* In bytes, of all the files. */
  /* It may grow, since a model can name more files. It is 0 while the hub is asked what there is, and once
   * before each notice and at the end, so that a progress bar can be wiped. */
  uint64_t total;
} doppio_download;

typedef struct doppio_model_options {
  size_t struct_size;
  /* "cpu", "xnnpack", or "cuda", "vulkan" or "opencl", perhaps with ":N". "auto": the best real GPU that can
   * do the work, or else the CPU. NULL: the CPU. With those two, an engine that is named runs where it was
   * built. */
  const char* device;
  int threads; /* 0: the cores that affinity and cgroup allow. */
  doppio_precision precision;
  int reference;          /* Not zero: no fusion and no tuned kernel. Slow; for checking results. */
  int allow_unsupported;  /* Not zero: load a model that cannot run, to inspect it. */
  uint64_t memory_limit;  /* Bytes for one tensor, or one plan's working memory. 0: the machine's memory. */
  uint32_t nesting_limit; /* Depth of subgraphs and functions. 0: 32. */
  /* Told what is worth knowing but no error, such as operators that a device left to the CPU. */
  void (*notice)(void* user, const char* message);
  void* user;
  const doppio_operator* const* operators; /* Copied, but their `user` data must outlive the model. */
  size_t operator_count;
  const char* engine_dir; /* NULL: $DOPPIO_ENGINE_DIR, or the user's cache. See engine.h. */
  int ignore_engines;     /* Not zero: do not look for an engine of this model. */
  int check_weights;      /* Not zero: read all of an engine, and fail if any of it is damaged. */
  /* Called on the caller's thread while a model is downloaded. A result that is not zero cancels. */
  int (*download)(void* user, const doppio_download* download);
} doppio_model_options;

/* A loaded model. Any number of threads may run one at once. */
typedef struct doppio_model doppio_model;

/* `path` is an ONNX file, an engine, or what doppio_resolve_model() takes. `options` may be NULL. Its files
 * are mapped: if one is overwritten in place, runs fail with DOPPIO_ERROR_IO. */
DOPPIO_API doppio_status doppio_model_load(const char* path, const doppio_model_options* options,
                                           doppio_model** model);

typedef struct doppio_input {
  const char* name; /* NULL: the model's input at this entry's position. */
  const doppio_tensor* tensor;
} doppio_input;

/* The contents of a file of external data, under the location that the model gives for it. */
typedef struct doppio_data_file {
  const char* location;
  const void* data;
  size_t size;
} doppio_data_file;

/* An ONNX model, with any of its parts in memory. What is in memory is copied. */
typedef struct doppio_source {
  size_t struct_size;
  const char* path; /* Its file; or NULL, with `data`. */
  const void* data;
  size_t size;
  const doppio_data_file* files;
  size_t file_count;
  const char* folder;          /* With `data`: where other external data lies. NULL: no file is opened. */
  const doppio_input* weights; /* They replace the initialisers of their names, and have their types. */
  size_t weight_count;
} doppio_source;

/* As doppio_model_load(), but it uses no engine. */
DOPPIO_API doppio_status doppio_model_load_from(const doppio_source* source,
                                                const doppio_model_options* options, doppio_model** model);
DOPPIO_API void doppio_model_release(doppio_model* model);

/* How many of a model's nodes have one operator. */
typedef struct doppio_operator_use {
  const char* name; /* With its domain, unless that is ONNX's default. */
  size_t count;
  int is_supported;
} doppio_operator_use;

/* Each of these lists gives NULL past its end; its entries live as long as the model. */
DOPPIO_API size_t doppio_model_input_count(const doppio_model* model);
DOPPIO_API const doppio_port* doppio_model_input(const doppio_model* model, size_t index);
DOPPIO_API size_t doppio_model_output_count(const doppio_model* model);
DOPPIO_API const doppio_port* doppio_model_output(const doppio_model* model, size_t index);
DOPPIO_API size_t doppio_model_operator_count(const doppio_model* model);
DOPPIO_API const doppio_operator_use* doppio_model_operator(const doppio_model* model, size_t index);
/* The inputs that have an initialiser. They are weights, and not among the inputs above, but a run may give
 * one a value by its name. The first run with each set of them loads the model again, without folding those.
 */
DOPPIO_API size_t doppio_model_default_count(const doppio_model* model);
DOPPIO_API const doppio_port* doppio_model_default(const doppio_model* model, size_t index);

typedef struct doppio_property {
  doppio_string key;
  doppio_string value;
} doppio_property;

/* What an ONNX file says about itself. A NUL follows each string. */
typedef struct doppio_metadata {
  doppio_string producer_name;
  doppio_string producer_version;
  doppio_string domain;
  doppio_string description;
  doppio_string graph_name;
  doppio_string graph_description;
  int64_t version;
  const doppio_property* properties; /* Sorted by key. */
  size_t property_count;
} doppio_metadata;

/* It lives as long as the model. */
DOPPIO_API const doppio_metadata* doppio_model_metadata(const doppio_model* model);

/* How many one run uses. */
DOPPIO_API int doppio_model_threads(const doppio_model* model);
/* "cpu", "cuda:0". */
DOPPIO_API const char* doppio_model_device(const doppio_model* model);
/* The path of the engine whose plan it runs; NULL if it made its own. */
DOPPIO_API const char* doppio_model_engine(const doppio_model* model);

/* One kernel of a plan, after it ran. Valid during the callback. */
typedef struct doppio_step {
  const char* node;
  const char* op;
  const char* kernel;
  const char* device;
  const char* const* inputs; /* Names of the values that it read, without constants. */
  size_t input_count;
  const char* const* outputs;
  size_t output_count;
  const char* shapes; /* Such as "float32[1,128,768], float32[768,768] -> float32[1,128,768]". */
  double start_us;    /* Since the run began. */
  double duration_us;
  int is_reference; /* Not zero: the operator has no tuned kernel for this case. */
} doppio_step;

typedef struct doppio_run_options {
  size_t struct_size;
  /* Polled between kernels; a result other than zero ends the run with DOPPIO_ERROR_CANCELLED. */
  int (*cancelled)(void* user);
  /* Called after each kernel. It makes a device wait for each one, so the run is slower. */
  void (*observe)(void* user, const doppio_step* step);
  void* user;
  /* A cudaStream_t; the run starts after what is queued there. For the default stream, give cudaStreamLegacy
   * or cudaStreamPerThread. The call still returns only when the run has ended, with any error of its
   * kernels. */
  void* stream;
  int outputs_on_device; /* Not zero: new tensors of numbers are made on the model's device. */
  /* With any, a run computes only these, and needs only the inputs that they depend on. */
  const char* const* output_names;
  size_t output_name_count;
} doppio_run_options;

/* The inputs of one run. */
typedef struct doppio_sample {
  const doppio_input* inputs;
  size_t input_count;
} doppio_sample;

/* Reads a .npz file. `inputs` has an entry for each of the model's inputs, which receives the array of its
 * name, or else the next of arr_0, arr_1 and so on, or else NULL. An array that no input takes is an error.
 */
DOPPIO_API doppio_status doppio_model_load_inputs(const doppio_model* model, const char* path,
                                                  uint64_t memory_limit, doppio_tensor** inputs);

/* Runs the model. `outputs` has an entry for each of the model's outputs, or of the options' output_names, in
 * order. A NULL entry receives a new tensor, which outlives the model. Any other is written in place: it must
 * have the result's type and shape, and overlap no other output. It may have exactly an input's memory, as a
 * cache does that is both the past and the present, but no other overlap with one. `options` may be NULL. */
DOPPIO_API doppio_status doppio_model_run(const doppio_model* model, const doppio_input* inputs,
                                          size_t input_count, doppio_tensor** outputs, size_t output_count,
                                          const doppio_run_options* options);

/* Succeeds if the graph proves that rows are independent, for inputs with these types and these sizes after
 * the first: a run on several callers' rows, joined along the first dimension of every input, then gives each
 * row of every output as a run on that row alone would, but for rounding. If the model fixes the number of
 * rows, no row depends on another or on its place. Otherwise it gives DOPPIO_ERROR_UNSUPPORTED, and the error
 * names the node that the proof stops at. It reads no element, and takes about as long as making a plan. */
DOPPIO_API doppio_status doppio_model_check_rows(const doppio_model* model, const doppio_input* inputs,
                                                 size_t input_count);

/* ---- This build and this machine ---- */

/* A choice that was made when doppio was built: "cuda" and "USE_CUDA". */
typedef struct doppio_switch {
  const char* use_flag;
  const char* cmake_option;
  int is_enabled;
} doppio_switch;

typedef struct doppio_info {
  const char* version;
  const doppio_switch* switches;
  size_t switch_count;
  const char* cuda_archs; /* Separated by spaces, such as "8.6 9.0+PTX". */
  const char* cpu_name;
  const char* cpu_features; /* Separated by spaces. */
  const char* cpu_isa;      /* The kernels in use, after DOPPIO_CPU_ISA. */
  const char* cpu_floor;    /* What the builder's compiler flags demand of every CPU. */
  int default_threads;
} doppio_info;

/* The result lasts as long as the process. */
DOPPIO_API doppio_status doppio_get_info(const doppio_info** info);

typedef struct doppio_device {
  const char* name;        /* As doppio_model_options takes it. */
  const char* description; /* What it is, or why it cannot be used. */
  int is_available;
  int is_best; /* Whether "auto" tries it first. */
} doppio_device;

/* Calls `visit` for each device of each back end in this build. */
DOPPIO_API doppio_status doppio_list_devices(void (*visit)(void* user, const doppio_device* device),
                                             void* user);

#ifdef __cplusplus
}
#endif

#endif /* DOPPIO_DOPPIO_H_ */
