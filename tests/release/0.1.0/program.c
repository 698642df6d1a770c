/* Uses the C API as this release's headers say, on the files beside it. */
#include <doppio/engine.h>
#include <doppio/language.h>
#include <doppio/quantize.h>
#include <stdio.h>
#include <stdlib.h>

enum { kTokens = 20, kFirstToken = 40, kReplyTokens = 3 };

static void expect(int holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "%s: %s\n", what, doppio_last_error());
  exit(1);
}

#define CHECK(call) expect((call) == DOPPIO_OK, #call)

static void run_classifier(const doppio_tensor* pixels) {
  const doppio_model_options options = {.struct_size = sizeof options, .device = "cpu", .threads = 1};
  const doppio_build_result* built = NULL;
  CHECK(doppio_build("classifier.onnx", NULL, &built));
  doppio_model* model = NULL;
  CHECK(doppio_model_load("classifier.onnx", &options, &model));
  expect(doppio_model_engine(model) != NULL, "the engine is used");

  const doppio_input input = {doppio_model_input(model, 0)->name, pixels};
  doppio_tensor* logits = NULL;
  CHECK(doppio_model_run(model, &input, 1, &logits, 1, NULL));
  CHECK(doppio_tensor_save("logits.npy", logits));
  doppio_tensor_release(logits);
  doppio_model_release(model);
  CHECK(doppio_quantize("classifier.onnx", "int8.onnx", NULL));
}

static void train_classifier(const doppio_tensor* pixels) {
  doppio_tensor* labels = NULL;
  CHECK(doppio_tensor_map("y.npy", &labels));
  const doppio_column column = {"pixels", pixels, NULL, NULL};
  const doppio_train_options options = {.struct_size = sizeof options, .epochs = 3};
  const doppio_train_report* report = NULL;
  CHECK(doppio_train("classifier.onnx", "trained.onnx", &column, 1, labels, &options, &report));
  expect(report->epochs[2].loss < report->epochs[0].loss, "the loss falls");
  doppio_tensor_release(labels);
}

static void reply(const doppio_language_model* model) {
  const doppio_message messages[] = {{"system", {"Be brief.", 9}}, {"user", {"Hello", 5}}};
  doppio_tensor* prompt = NULL;
  CHECK(doppio_language_model_encode_chat(model, messages, 2, &prompt));
  const doppio_generation_options options = {.struct_size = sizeof options, .max_tokens = kReplyTokens};
  doppio_generation* generation = NULL;
  CHECK(doppio_generation_start(model, doppio_tensor_data(prompt), doppio_tensor_element_count(prompt),
                                &options, &generation));
  const doppio_piece* piece = NULL;
  for (int count = 0; count < kReplyTokens; ++count) CHECK(doppio_generation_next(generation, NULL, &piece));
  expect(piece->finish == DOPPIO_FINISH_MAX_TOKENS, "the reply ends");
  doppio_generation_release(generation);
  doppio_tensor_release(prompt);
}

static void run_language_model(void) {
  const doppio_model_options exact = {.struct_size = sizeof exact, .precision = DOPPIO_PRECISION_FP32};
  const doppio_language_options options = {
      .struct_size = sizeof options, .model = &exact, .adapter = "adapter"};
  doppio_language_model* model = NULL;
  CHECK(doppio_language_model_load("adaptive.gguf", &options, &model));
  int32_t tokens[kTokens];
  for (int index = 0; index < kTokens; ++index) tokens[index] = kFirstToken + index;
  doppio_tensor* logits = NULL;
  CHECK(doppio_language_model_logits(model, tokens, kTokens, 0, NULL, &logits));
  CHECK(doppio_tensor_save("adapted.npy", logits));
  doppio_tensor_release(logits);
  reply(model);
  doppio_language_model_release(model);
}

int main(void) {
  doppio_tensor* pixels = NULL;
  CHECK(doppio_tensor_load("x.npy", NULL, &pixels));
  run_classifier(pixels);
  train_classifier(pixels);
  doppio_tensor_release(pixels);
  run_language_model();
  return 0;
}
