// npz_host MODEL FILE.npz: runs the model on the file's arrays, and writes y.npy.
#include <doppio/doppio.hpp>

int main(int /*argc*/, char** argv) {
  const auto model = doppio::Model::load(argv[1]);
  doppio::save_tensor("y.npy", model.run(model.load_inputs(argv[2]))["y"]);
  return doppio::list_arrays(argv[2]) == std::vector<std::string>{"arr_0", "arr_1"} ? 0 : 1;
}
