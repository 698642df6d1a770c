// classifier_host MODEL OUT [TEXT LABEL]... trains a classifier, and prints its losses as JSON.
#include <cstdio>
#include <doppio/doppio.hpp>

int main(int count, char** arguments) {
  doppio::ClassifierData data;
  for (int index = 3; index + 1 < count; index += 2) {
    data.texts.emplace_back(arguments[index]);
    data.labels.emplace_back(arguments[index + 1]);
  }
  doppio::TrainOptions options;
  options.optimizer = DOPPIO_OPTIMIZER_SGD;
  options.learning_rate = 0.1;
  options.batch_size = 3;
  options.epochs = 2;
  options.in_order = true;

  const char* before = "[";
  for (const float loss : doppio::train_classifier(arguments[1], arguments[2], data, options).losses) {
    std::printf("%s%.9g", before, loss);
    before = ",";
  }
  std::puts("]");
}
