#pragma once

// For tests that build an ONNX file.

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <weft/onnx.hpp>
#include <weft/ops.hpp>
#include <weft/training.hpp>

#include "runtime/onnx/graph.hpp"
#include "tests/support/scratch.hpp"
#include "tests/support/tensors.hpp"

namespace weft::test {

/// A model from "x" to "y", which a test fills in.
struct Model : FreshThread {
  Plan load() const {
    onnx::write_graph(file, graph);
    return load_onnx(file);
  }
  Plan load(std::string_view bytes) const { return load_onnx(scratch.write(file, bytes)); }

  void set(const std::string& name, const Tensor& value) { graph.initializers[name] = {value}; }

  Scratch scratch;
  std::filesystem::path file = scratch / "net.onnx";
  onnx::Graph graph{.opset = 18, .inputs = {{"x", {batch, 2}}}, .outputs = {{"y"}}};
};

/// SGD at a rate of 1 on the mean of the outputs, in batches of that many rows.
inline TrainingConfig descent(const Plan& model, std::int64_t rows) {
  const Plan loss = trace([](const Tensor& y, const Tensor&) { return mean(y); },
                          model.outputs()[0], {"labels", {batch}});
  TrainingConfig config{model, loss, optim::SGDOptions{.lr = 1}};
  config.dataset = "rows";
  config.schedule.batch = rows;
  return config;
}

/// One step of that.
inline Update step(const Plan& model, const Tensor& x) {
  return train(descent(model, x.size(0)), Dataset(x, zeros({x.size(0)})), model.weights());
}

// Protobuf by hand, for what Weft does not write.

inline std::string varint(std::uint64_t n) {
  std::string bytes;
  for (; n >= 128; n /= 128) bytes += static_cast<char>(n % 128 + 128);
  return bytes + static_cast<char>(n);
}

inline std::string field(int number, std::uint64_t value) {
  return varint(number * 8) + varint(value);
}

inline std::string field(int number, const std::string& bytes) {
  return varint(number * 8 + 2) + varint(bytes.size()) + bytes;
}

inline std::string entry(int number, const std::string& key, const std::string& value) {
  return field(number, field(1, key) + field(2, value));
}

}  // namespace weft::test
