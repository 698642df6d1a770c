/* Classifies a grey image through the C API, on the program's own memory.
 *   gcc classify.c $(pkg-config --cflags --libs doppio) && ./a.out resnet50.onnx */

#include <doppio/doppio.h>
#include <stdio.h>

static float pixels[3 * 224 * 224];

int main(int argc, char** argv) {
  if (argc != 2) {
    fputs("usage: classify MODEL\n", stderr);
    return 1;
  }
  for (size_t index = 0; index < sizeof pixels / sizeof *pixels; ++index) pixels[index] = 0.5F;

  const int64_t shape[] = {1, 3, 224, 224};
  doppio_model* model = NULL;
  doppio_tensor* image = NULL;
  doppio_tensor* logits = NULL;
  const int failed = doppio_model_load(argv[1], NULL, &model) ||
                     doppio_tensor_wrap(DOPPIO_FLOAT32, shape, 4, pixels, &image) ||
                     doppio_model_run(model, &(doppio_input){"pixels", image}, 1, &logits, 1, NULL);

  if (failed) {
    fprintf(stderr, "%s\n", doppio_last_error());
  } else {
    const float* scores = doppio_tensor_data(logits);
    size_t best = 0;
    for (size_t index = 1; index < doppio_tensor_element_count(logits); ++index) {
      if (scores[index] > scores[best]) best = index;
    }
    printf("class %zu\n", best);
  }

  doppio_tensor_release(logits);
  doppio_tensor_release(image);
  doppio_model_release(model);
  return failed;
}
