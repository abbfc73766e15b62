#pragma once

#include <dlfcn.h>

#include <boost/test/unit_test.hpp>
#include <cstdlib>
#include <weft/weft.hpp>

namespace weft::test {

inline bool is_stand_in() {
  return list_devices().found.back().description == "a stand-in for tests";
}

/// For a test that makes the stand-in fail, or looks inside it. It is skipped on a real GPU.
inline auto on_stand_in() {
  return boost::unit_test::precondition(
      [](boost::unit_test::test_unit_id /*test*/) { return is_stand_in(); });
}

/// The memory that the stand-in's first GPU has given to this process, used or not.
inline std::size_t reserved_on_stand_in() {
  void* const module = dlopen(std::getenv("WEFT_CUDA_MODULE"), RTLD_NOW | RTLD_NOLOAD);
  void* const function = dlsym(module, "weft_reserved_bytes");
  return reinterpret_cast<std::size_t (*)(int)>(function)(0);
}

/// Rows of four features, in three classes.
inline Dataset class_rows(std::int64_t count) {
  const Tensor x = randn({count, 4});
  return Dataset(x, argmax(slice(x, 1, 0, 3), 1));
}

/// Trains a model of such rows on the dataset "rows".
inline TrainingConfig class_job(nn::Module& model, std::int64_t batch_size = 4) {
  return {trace(model, Port{"x", {batch, 4}}),
          trace([](const Tensor& x, const Tensor& y) { return cross_entropy(x, y); },
                Port{"logits", {batch, 3}}, Port{"labels", {batch}, DType::int64}),
          optim::SGDOptions{.lr = 0.1},
          {.batch = batch_size},
          "rows"};
}

/// The same with two linear layers.
inline TrainingConfig class_job(std::int64_t width, std::int64_t batch_size = 4) {
  nn::Sequential net;
  net.then<nn::Linear>(4, width).then<nn::Tanh>().then<nn::Linear>(width, 3);
  return class_job(net, batch_size);
}

/// A job file for the rows in x.npy and y.npy, without its [federation] or [parallel].
inline const std::string class_job_file = R"(
  model = { input = [4], layers = [{ type = "linear", out = 8 }, { type = "linear", out = 3 }] }
  train.dataset = "rows"
  train.loss = "cross_entropy"
  train.optimizer = { type = "sgd", lr = 0.1 }
  train.batch = 4
)";

inline void save_class_rows(const std::filesystem::path& folder) {
  const Dataset rows = class_rows(12);
  save_npy(folder / "x.npy", rows.features());
  save_npy(folder / "y.npy", rows.labels().value());
}

}  // namespace weft::test
