#pragma once

// Reading and writing arrays. Every error names the file and the cause. A header that overstates a
// size is refused before that much is allocated. Files are replaced atomically.
//
// Each call waits for the disk, and saving also waits for tensors that are on a node. All are
// thread-safe.

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>
#include <weft/dataset.hpp>
#include <weft/tensor.hpp>

namespace weft {

/// Loads an IDX or NPY file, plain or gzip, or a safetensors file with one tensor. The format is
/// detected from the content. A type that Weft lacks is widened to int64 or float32; a uint64 that
/// does not fit is an error. So are bytes after the data, except outside a whole gzip stream, where
/// zlib ignores them.
Tensor load_tensor(const std::filesystem::path& file);
void save_npy(const std::filesystem::path& file, const Tensor& tensor);

/// Load and save a safetensors file. Types are widened as in load_tensor. A saved file's metadata
/// marks it as having PyTorch's layout.
Weights load_weights(const std::filesystem::path& file);
void save_weights(const std::filesystem::path& file, const Weights& weights);

/// Loads a dataset from files that load_tensor can read. With a shard, only its rows are ever held
/// in memory.
Dataset load_dataset(const std::filesystem::path& features,
                     const std::optional<std::filesystem::path>& labels,
                     const std::optional<Shard>& shard = {});
/// Files by the name of the model's or the loss's input that each is for.
using NamedFiles = std::map<std::string, std::filesystem::path>;
/// The same with a file for each of several tensors.
Dataset load_dataset(const NamedFiles& features, const NamedFiles& labels,
                     const std::optional<Shard>& shard = {});

/// The length of the first axis, from the file's header alone.
std::int64_t count_rows(const std::filesystem::path& file);

/// The lines of a UTF-8 text file, without a byte order mark, their endings (LF, CRLF or CR), the
/// spaces and tabs around each, and blank lines at the end.
std::vector<std::string> load_lines(const std::filesystem::path& file);
/// Loads ids for a dataset's rows: lines as load_lines reads them, or the integers of an NPY file
/// in decimal. Throws if an id is blank or repeated.
std::vector<std::string> load_ids(const std::filesystem::path& file);

}  // namespace weft
