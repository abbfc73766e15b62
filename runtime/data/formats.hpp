#pragma once

// Reads the headers of the array file formats. Each `read_*_header` takes an Input that is at its
// start, and throws unless the header agrees with the length of the file. Each `is_*` takes
// Input::start().

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/data/encoding.hpp"
#include "runtime/data/input_file.hpp"
#include "runtime/ir/array.hpp"

namespace weft::data {

/// Where and how a file holds one array.
struct Stored {
  std::string name;  ///< Only safetensors has names.
  Encoding encoding;
  std::vector<std::int64_t> lengths;
  bool column_major = false;
  std::uint64_t offset = 0;
};

/// The array's size in the file, in bytes. Throws if no tensor can have its shape.
std::uint64_t stored_bytes(const Stored& stored, const Input& input);

bool is_idx(std::string_view start);
Stored read_idx_header(Input& input);

bool is_npy(std::string_view start);
Stored read_npy_header(Input& input);
std::string npy_header(const detail::Spec& spec);

bool is_safetensors(std::string_view start);
/// Returns the arrays in the order in which the file stores them.
std::vector<Stored> read_safetensors_header(Input& input);

/// Names a file's binary format, such as "a Parquet file", for the error about a file of the wrong
/// format. Empty if the format is not recognised.
std::string_view binary_format(std::string_view start, const std::filesystem::path& file);

/// Reads an unsigned integer of `width` bytes.
std::uint64_t read_unsigned(Input& input, std::size_t width, bool big_endian = false);

}  // namespace weft::data
