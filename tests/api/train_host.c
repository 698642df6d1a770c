/* Fits a line to y = 3x - 2 through the C API: train_host UNTRAINED TRAINED. It prints what each call gave.
 */
#include <doppio/network.h>
#include <doppio/train.h>
#include <stdio.h>
#include <stdlib.h>

enum { kSamples = 16 };

static float position_of(uint64_t sample) { return (float)sample / 4 - 2; }

static void check(doppio_status status) {
  if (status == DOPPIO_OK) return;
  fprintf(stderr, "%s\n", doppio_last_error());
  exit(1);
}

static void print_failure(doppio_status status) { printf("%d %s\n", (int)status, doppio_last_error()); }

static void define(const char* path) {
  const int64_t shape[] = {-1, 1};
  int64_t one = 1;
  doppio_network* network = NULL;
  doppio_tensor* features = NULL;
  const doppio_value* x = NULL;
  const doppio_value* y = NULL;
  check(doppio_network_create(NULL, &network));
  check(doppio_network_add_input(network, "x", DOPPIO_FLOAT32, shape, NULL, 2, &x));
  check(doppio_tensor_wrap(DOPPIO_INT64, NULL, 0, &one, &features));

  const doppio_attribute options[] = {{"features", features}, {"stride", features}};
  print_failure(doppio_network_add_layer(network, "linear", &x, 1, options, 2, &y));
  check(doppio_network_add_layer(network, "linear", &x, 1, options, 1, &y));
  puts(doppio_value_port(y)->description);
  check(doppio_network_add_output(network, "y", y));
  check(doppio_network_save(network, path));
  doppio_tensor_release(features);
  doppio_network_release(network);
}

static doppio_tensor* load(void* last, uint64_t sample, const char** message) {
  const int64_t shape[] = {1, 1};
  doppio_tensor* tensor = NULL;
  if (sample > *(const uint64_t*)last) {
    *message = "it is lost";
    return NULL;
  }
  check(doppio_tensor_create(DOPPIO_FLOAT32, shape, 2, &tensor));
  *(float*)doppio_tensor_data(tensor) = position_of(sample);
  return tensor;
}

static int stop_at(void* step, const doppio_train_report* report) {
  return report->steps == *(const uint64_t*)step;
}

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  define(argv[1]);

  const int64_t count = kSamples;
  float heights[kSamples];
  for (int sample = 0; sample < kSamples; ++sample) heights[sample] = 3 * position_of(sample) - 2;
  doppio_tensor* targets = NULL;
  check(doppio_tensor_wrap(DOPPIO_FLOAT32, &count, 1, heights, &targets));

  uint64_t last = kSamples - 2;
  const doppio_column column = {"x", NULL, load, &last};
  print_failure(doppio_train(argv[1], argv[2], &column, 1, targets, NULL, NULL));
  print_failure(doppio_train(argv[1], argv[2], &column, 1, NULL, NULL, NULL));
  last = kSamples - 1;

  uint64_t stop = 3;
  doppio_train_options options = {.struct_size = sizeof options,
                                  .epochs = 50,
                                  .batch_size = kSamples / 2,
                                  .optimizer = DOPPIO_OPTIMIZER_SGD,
                                  .learning_rate = 0.1,
                                  .resume = 1,
                                  .checkpoint = "line.checkpoint",
                                  .progress = stop_at,
                                  .user = &stop};
  const doppio_train_report* report = NULL;
  print_failure(doppio_train(argv[1], argv[2], &column, 1, targets, &options, &report));
  check(doppio_train(argv[1], argv[2], &column, 1, targets, &options, &report));
  printf("%d steps, %d weights\n", (int)report->steps, (int)report->trained_weights);
  doppio_tensor_release(targets);
  return 0;
}
