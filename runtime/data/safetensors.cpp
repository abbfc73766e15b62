// safetensors: a 64-bit length, a JSON object of that length, then the tensors' bytes with no gap.
//
//   {"__metadata__": {"format": "pt"}, "w": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}}

#include "runtime/data/safetensors.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <utility>
#include <weft/error.hpp>

#include "runtime/base/file.hpp"
#include "runtime/base/text.hpp"
#include "runtime/tensor/access.hpp"

namespace weft::data {
namespace {

using Json = nlohmann::json;

constexpr std::uint64_t longest_header = 100'000'000;  // The format's own limit.
constexpr const char* metadata_key = "__metadata__";
constexpr const char* version_key = "weft_format";
constexpr const char* format_version = "1";
constexpr const char* preparation_key = "weft.preparation";
constexpr const char* checksum_key = "weft.sha256";

struct Type {
  std::string_view code;
  Number number;
};
constexpr auto types = std::to_array<Type>({
    {"BOOL", Number::boolean},
    {"U8", Number::u8},
    {"U16", Number::u16},
    {"U32", Number::u32},
    {"U64", Number::u64},
    {"I8", Number::i8},
    {"I16", Number::i16},
    {"I32", Number::i32},
    {"I64", Number::i64},
    {"F16", Number::f16},
    {"BF16", Number::bf16},
    {"F32", Number::f32},
    {"F64", Number::f64},
});

struct Entry {
  std::string name;
  std::optional<Number> number;
  std::optional<std::vector<std::int64_t>> shape;
  std::optional<std::vector<std::int64_t>> offsets;
};

/// Parses the header token by token and stops at the first unexpected token, so that deeply nested
/// or huge JSON is never built in memory.
class Header final : public nlohmann::json_sax<Json> {
 public:
  explicit Header(Input& input) : input_(input) {}

  /// Leaves the input at the first tensor.
  void read() {
    const std::uint64_t length = read_unsigned(input_, 8);
    if (length > longest_header) {
      input_.fail(fmt::format("its safetensors header claims {} bytes, over the limit of {}",
                              length, longest_header));
    }
    Json::sax_parse(input_.read_text(length), this);
  }

  std::vector<Entry> take_entries() { return std::move(entries_); }
  const Metadata& metadata() const { return metadata_; }

  bool start_object(std::size_t /*size*/) override { return ++depth_ <= 2 || misplaced(); }
  bool end_object() override {
    --depth_;
    return true;
  }

  bool key(std::string& key) override {
    field_.clear();
    if (depth_ == 2) {
      field_ = key;
      return true;
    }
    name_ = key;
    if (!names_.insert(key).second) input_.fail(fmt::format("it lists {} twice", quote(key)));
    if (!in_metadata()) entries_.push_back({key});
    return true;
  }

  bool string(std::string& value) override {
    if (depth_ != 2 || list_ != nullptr) return misplaced();
    if (in_metadata()) {
      if (field_ == version_key && value != format_version) {
        input_.fail(fmt::format("it is in Weft's format {}, and this version reads only format {}",
                                quote(value), format_version));
      }
      if (field_ == preparation_key) metadata_.preparation = value;
      if (field_ == checksum_key) metadata_.checksum = value;
      return true;
    }
    if (field_ != "dtype" || entries_.back().number) return misplaced();
    const auto* const found = std::ranges::find(types, value, &Type::code);
    if (found == types.end()) {
      input_.fail(fmt::format("tensor {} has the type {}, which Weft does not read", quote(name_),
                              quote(value)));
    }
    entries_.back().number = found->number;
    return true;
  }

  bool start_array(std::size_t /*size*/) override {
    if (depth_ != 2 || in_metadata()) return misplaced();
    if (field_ != "shape" && field_ != "data_offsets") return misplaced();
    auto& list = field_ == "shape" ? entries_.back().shape : entries_.back().offsets;
    if (list) return misplaced();
    list_ = &list.emplace();
    return true;
  }
  bool end_array() override {
    list_ = nullptr;
    return true;
  }

  bool number_unsigned(std::uint64_t value) override {
    constexpr std::size_t longest_list = 64;
    if (list_ == nullptr || list_->size() == longest_list || !std::in_range<std::int64_t>(value)) {
      return misplaced();
    }
    list_->push_back(static_cast<std::int64_t>(value));
    return true;
  }

  bool null() override { return (depth_ == 1 && in_metadata()) || misplaced(); }
  bool boolean(bool /*value*/) override { return misplaced(); }
  bool number_integer(std::int64_t /*value*/) override { return misplaced(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return misplaced(); }
  bool binary(Json::binary_t& /*value*/) override { return misplaced(); }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const Json::exception& /*error*/) override {
    input_.fail(fmt::format("its safetensors header is not valid JSON, at byte {}", position));
  }

 private:
  bool in_metadata() const { return name_ == metadata_key; }

  [[noreturn]] bool misplaced() const {
    input_.fail(fmt::format("its safetensors header has a bad {} for {}",
                            field_.empty() ? "value" : quote(field_), quote(name_)));
  }

  Input& input_;
  Metadata metadata_;
  std::vector<Entry> entries_;
  std::set<std::string> names_;
  int depth_ = 0;  // How many JSON objects are open.
  std::string name_;
  std::string field_;
  std::vector<std::int64_t>* list_ = nullptr;
};

/// Validates an entry. The result's offset counts from the end of the header.
Stored check(const Entry& entry, const Input& input) {
  if (!entry.number || !entry.shape || !entry.offsets || entry.offsets->size() != 2) {
    input.fail(
        fmt::format("tensor {} needs a dtype, a shape and two data_offsets", quote(entry.name)));
  }
  const std::int64_t begin = entry.offsets->front();
  const std::int64_t end = entry.offsets->back();
  Stored stored{.name = entry.name,
                .encoding = {*entry.number},
                .lengths = *entry.shape,
                .offset = static_cast<std::uint64_t>(begin)};
  if (const std::uint64_t bytes = stored_bytes(stored, input);
      std::cmp_not_equal(end - begin, bytes)) {
    input.fail(fmt::format("tensor {} takes {} bytes by its shape, but its offsets are {} and {}",
                           quote(entry.name), bytes, begin, end));
  }
  return stored;
}

std::string header_for(const std::vector<std::pair<std::string, detail::Array>>& arrays,
                       const Metadata& metadata) {
  // "pt" tells loaders that the layouts are PyTorch's.
  Json header{{metadata_key, {{"format", "pt"}, {version_key, format_version}}}};
  if (!metadata.preparation.empty()) header[metadata_key][preparation_key] = metadata.preparation;
  if (!metadata.checksum.empty()) header[metadata_key][checksum_key] = metadata.checksum;
  std::size_t end = 0;
  for (const auto& [name, array] : arrays) {
    if (name == metadata_key) throw Error("safetensors keeps the name __metadata__ for itself");
    const detail::Spec& spec = array.spec;
    header[name] = {{"dtype", std::ranges::find(types, number_of(spec.dtype), &Type::number)->code},
                    {"shape", std::vector<std::int64_t>(spec.shape.begin(), spec.shape.end())},
                    {"data_offsets", {end, end + spec.bytes()}}};
    end += spec.bytes();
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const Json::type_error&) {
    throw Error("the name of a tensor is not UTF-8");
  }
  text.append(7 - (text.size() + 7) % 8, ' ');  // So that the elements are aligned.
  const auto length = std::bit_cast<std::array<char, 8>>(std::uint64_t{text.size()});
  return text.insert(0, length.data(), length.size());
}

}  // namespace

bool is_safetensors(std::string_view start) {
  // Look for zeros in the upper four bytes of the length, and then the JSON's opening brace.
  return start.size() > 8 && start.substr(4, 5) == std::string_view("\0\0\0\0{", 5);
}

std::vector<Stored> read_safetensors_header(Input& input) {
  Header header(input);
  header.read();

  std::vector<Stored> arrays;
  for (const Entry& entry : header.take_entries()) arrays.push_back(check(entry, input));
  // An empty tensor shares its offset with the next one.
  std::ranges::sort(arrays, {}, [](const Stored& stored) {
    return std::pair(stored.offset, std::ranges::count(stored.lengths, 0) == 0);
  });
  std::uint64_t end = 0;
  for (Stored& stored : arrays) {
    if (stored.offset != end) {
      input.fail(fmt::format("tensor {} starts at {} and not at {}, so {}", quote(stored.name),
                             stored.offset, end,
                             stored.offset < end ? "it overlaps another" : "there is a gap"));
    }
    end += stored_bytes(stored, input);
    stored.offset += input.position();
  }
  input.expect_remaining(end);
  return arrays;
}

Metadata read_safetensors_metadata(Input& input) {
  Header header(input);
  header.read();
  return header.metadata();
}

void write_safetensors(const std::filesystem::path& file, const Weights& weights,
                       const Metadata& metadata) {
  std::vector<std::pair<std::string, detail::Array>> arrays;
  for (const auto& [name, tensor] : weights) arrays.emplace_back(name, detail::fetch(tensor));
  // Widest first, so that every tensor is aligned for a reader that maps the file.
  std::ranges::stable_sort(arrays, std::greater(),
                           [](const auto& named) { return size_of(named.second.spec.dtype); });
  std::string header;
  try {
    header = header_for(arrays, metadata);
  } catch (const Error& error) {
    throw Error(detail::printable(fmt::format("cannot write {}: {}", file.string(), error.what())));
  }
  std::vector<std::span<const std::byte>> parts{std::as_bytes(std::span(header))};
  for (const auto& [name, array] : arrays) parts.emplace_back(array.bytes());
  detail::replace_file(file, parts);
}

}  // namespace weft::data
