#pragma once

// Reading and writing arrays. Every error names the file and the cause. A header that lies about a
// size is refused before that much is allocated. A writer replaces its file in one step.
//
// Each call waits for the disk, and a writer for tensors that are on a node. All are thread-safe.

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>
#include <weft/dataset.hpp>
#include <weft/tensor.hpp>

namespace weft {

/// An IDX or NPY file, plain or gzip, or a safetensors file with one tensor; told apart by content.
/// A type that Weft lacks is widened to int64 or float32; a uint64 that does not fit is an error.
/// So are bytes after the data, except outside a whole gzip stream, where zlib ignores them.
Tensor load_tensor(const std::filesystem::path& file);
void save_npy(const std::filesystem::path& file, const Tensor& tensor);

/// A safetensors file, with types widened as above. A written one is marked as PyTorch's layout.
Weights load_weights(const std::filesystem::path& file);
void save_weights(const std::filesystem::path& file, const Weights& weights);

/// Files as load_tensor reads them. With a shard, only its rows are ever held in memory.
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
/// Ids for a dataset's rows: such lines, or the integers of an NPY file in decimal. Throws if one
/// is blank or comes twice.
std::vector<std::string> load_ids(const std::filesystem::path& file);

}  // namespace weft
