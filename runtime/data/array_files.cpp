#include <fmt/core.h>

#include <algorithm>
#include <list>
#include <weft/files.hpp>

#include "runtime/base/file.hpp"
#include "runtime/base/mapped_file.hpp"
#include "runtime/base/text.hpp"
#include "runtime/data/array_reader.hpp"
#include "runtime/data/formats.hpp"
#include "runtime/data/safetensors.hpp"
#include "runtime/tensor/access.hpp"

namespace weft {
namespace {

namespace fs = std::filesystem;
using data::Input;
using data::Stored;

/// Reads the header of a file that holds exactly one array, in any supported format.
Stored read_only_header(Input& input) {
  const std::string_view start = input.start();
  // Test for safetensors first: its leading length can look like another format's magic bytes.
  if (data::is_safetensors(start)) {
    const std::vector<Stored> arrays = data::read_safetensors_header(input);
    if (arrays.size() == 1) return arrays.front();
    input.fail(fmt::format("it holds {} tensors, and one is needed", arrays.size()));
  }
  if (data::is_npy(start)) return data::read_npy_header(input);
  if (data::is_idx(start)) return data::read_idx_header(input);
  input.refuse_binary("save each array with numpy.save");
  input.fail("it is not an IDX, NPY or safetensors file");
}

std::vector<Stored> read_weights_header(Input& input) {
  if (!data::is_safetensors(input.start())) {
    input.refuse_binary(
        "that is not a safetensors file, so save the weights with safetensors.torch.save_file");
    input.fail("it is not a safetensors file");
  }
  return data::read_safetensors_header(input);
}

/// A file of a dataset, with its header read.
class RowFile {
 public:
  explicit RowFile(const fs::path& file) : input_(file), stored_(read_only_header(input_)) {
    const std::vector<std::int64_t>& lengths = stored_.lengths;
    if (lengths.empty()) input_.fail("it holds a single number, not rows");
    // Refuse empty rows: they take no bytes, so the file's size would not limit their number.
    if (std::ranges::count(std::span(lengths).subspan(1), 0) > 0) {
      input_.fail(fmt::format("its rows are empty: the shape is {}", to_string(Shape(lengths))));
    }
  }

  std::int64_t rows() const { return stored_.lengths.front(); }

  Tensor read(const std::optional<std::vector<std::int64_t>>& rows) {
    return detail::wrap(rows ? data::read_rows(input_, stored_, *rows)
                             : data::read_array(input_, stored_));
  }

 private:
  Input input_;
  Stored stored_;
};

}  // namespace

Tensor load_tensor(const fs::path& file) {
  Input input(file);
  const Stored stored = read_only_header(input);
  return detail::wrap(data::read_array(input, stored));
}

void save_npy(const fs::path& file, const Tensor& tensor) {
  const detail::Array array = detail::fetch(tensor);
  const std::string header = data::npy_header(array.spec);
  detail::replace_file(file, {std::as_bytes(std::span(header)), array.bytes()});
}

Weights load_weights(const fs::path& file) {
  Input input(file);
  Weights weights;
  for (const Stored& stored : read_weights_header(input)) {
    weights.emplace(stored.name, detail::wrap(data::read_array(input, stored)));
  }
  return weights;
}

Weights data::map_weights(const fs::path& file) {
  Input input(file);
  const std::vector<Stored> tensors = read_weights_header(input);
  if (input.is_gzip() || tensors.empty()) return load_weights(file);
  const auto mapping =
      detail::map_file(file, tensors.back().offset + stored_bytes(tensors.back(), input));
  Weights weights;
  for (const Stored& stored : tensors) {
    const Encoding encoding = stored.encoding;
    const bool stays = (encoding.number == Number::f32 || encoding.number == Number::f64) &&
                       stored.offset % encoding.width() == 0 &&
                       stored_bytes(stored, input) >= detail::least_mapped_bytes;
    weights.emplace(stored.name,
                    detail::wrap(stays ? detail::Array{{encoding.dtype(), Shape(stored.lengths)},
                                                       {mapping, mapping.get() + stored.offset}}
                                       : read_array(input, stored)));
  }
  return weights;
}

void save_weights(const fs::path& file, const Weights& weights) {
  data::write_safetensors(file, weights);
}

std::int64_t count_rows(const fs::path& file) {
  return RowFile(file).rows();
}

Dataset load_dataset(const fs::path& features, const std::optional<fs::path>& labels,
                     const std::optional<Shard>& shard) {
  return load_dataset(NamedFiles{{"features", features}},
                      labels ? NamedFiles{{"labels", *labels}} : NamedFiles(), shard);
}

Dataset load_dataset(const NamedFiles& features, const NamedFiles& labels,
                     const std::optional<Shard>& shard) {
  if (features.empty()) throw Error("a dataset needs a file of features");
  // All the headers come first, so that files of unequal length are refused before any is read.
  std::list<RowFile> files;
  for (const NamedFiles* named : {&features, &labels}) {
    for (const auto& [name, file] : *named) {
      const std::int64_t count = files.emplace_back(file).rows();
      if (count == files.front().rows()) continue;
      throw Error(detail::printable(fmt::format(
          "{} has {} rows of features, but {} has {}{}", features.begin()->second.string(),
          files.front().rows(), file.string(), count, named == &labels ? " labels" : "")));
    }
  }

  std::optional<std::vector<std::int64_t>> rows;
  if (shard) rows = shard->rows(files.front().rows());
  auto next = files.begin();
  const auto read = [&](const NamedFiles& named) {
    NamedTensors tensors;
    for (const auto& [name, file] : named) tensors.emplace(name, (next++)->read(rows));
    return tensors;
  };
  const NamedTensors feature_tensors = read(features);
  return Dataset(feature_tensors, read(labels));
}

}  // namespace weft
