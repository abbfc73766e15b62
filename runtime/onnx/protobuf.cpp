// Reads and writes a Graph as an ONNX file. This is the only source that includes protobuf, which
// is slow to compile. It uses only libonnx's message types, since that library's checker and
// schemas are older than most models.

#include <fmt/core.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/unknown_field_set.h>
#include <google/protobuf/wire_format_lite.h>
#include <onnx/onnx_pb.h>

#include <algorithm>
#include <charconv>
#include <fstream>
#include <weft/version.hpp>

#include "runtime/base/file.hpp"
#include "runtime/onnx/graph.hpp"
#include "runtime/tensor/access.hpp"

namespace weft::onnx {
namespace {

namespace fs = std::filesystem;
namespace pb = google::protobuf;
using ::onnx::AttributeProto;
using ::onnx::TensorProto;
using ::onnx::ValueInfoProto;
using Role = Initializer::Role;

constexpr std::uint64_t max_file_size = (std::uint64_t{1} << 31U) - 1;  // Protobuf's own limit.
constexpr std::int64_t max_fields = 2'000'000;
constexpr int max_depth = 32;
constexpr std::int64_t written_ir_version = 8;
constexpr const char* preparation_key = "weft.preparation";

std::uint64_t size_of_file(const fs::path& file) {
  std::error_code error;
  const std::uint64_t size = fs::file_size(file, error);
  if (error) throw Error(error.message());
  return size;
}

std::string read_bytes(const fs::path& file, std::uint64_t offset, std::size_t count) {
  std::ifstream in(file, std::ios::binary);
  if (!in) throw Error(std::generic_category().message(errno));
  std::string bytes(count, '\0');
  if (!in.seekg(static_cast<std::streamoff>(offset)).read(bytes.data(), std::ssize(bytes))) {
    throw Error("a read failed");
  }
  return bytes;
}

/// Checks that the bytes are a well-formed message, and counts its fields before protobuf parses
/// any. Two bytes of input can make protobuf allocate hundreds of bytes.
bool scan(pb::io::CodedInputStream& in, const pb::Descriptor& type, int depth,
          std::int64_t& fields) {
  using Wire = pb::internal::WireFormatLite;
  if (depth > max_depth) throw Error(fmt::format("it is nested more than {} deep", max_depth));
  while (in.BytesUntilLimit() > 0) {
    if (++fields > max_fields) throw Error(fmt::format("it has more than {} fields", max_fields));
    const std::uint32_t tag = in.ReadTag();
    const Wire::WireType wire = Wire::GetTagWireType(tag);
    const pb::FieldDescriptor* field = type.FindFieldByNumber(Wire::GetTagFieldNumber(tag));
    if (field == nullptr || field->message_type() == nullptr ||
        wire != Wire::WIRETYPE_LENGTH_DELIMITED) {
      if (wire == Wire::WIRETYPE_START_GROUP || !Wire::SkipField(&in, tag)) return false;
      continue;
    }
    int size = 0;
    if (!in.ReadVarintSizeAsInt(&size) || size > in.BytesUntilLimit()) return false;
    const auto outer = in.PushLimit(size);
    if (!scan(in, *field->message_type(), depth + 1, fields)) return false;
    in.PopLimit(outer);
  }
  return true;
}

void parse(const fs::path& file, pb::Message& message) {
  const std::uint64_t size = size_of_file(file);
  if (size > max_file_size) throw Error("it has 2 GiB or more; save its weights as external data");
  const std::string bytes = read_bytes(file, 0, size);
  const int length = static_cast<int>(size);
  pb::io::CodedInputStream in(reinterpret_cast<const std::uint8_t*>(bytes.data()), length);
  std::int64_t fields = 0;
  if (!scan(in, *message.GetDescriptor(), 0, fields) || !message.ParseFromString(bytes)) {
    throw Error("it is truncated or damaged, or is not ONNX");
  }
}

std::string checked_name(const std::string& name) {
  if (name.size() > max_name) throw Error(fmt::format("a name has over {} bytes", max_name));
  return name;
}

// The field numbers of `metadata_props`. Older versions of libonnx do not know these fields.
constexpr int value_metadata = 4;
constexpr int node_metadata = 9;
constexpr int graph_metadata = 16;

/// Calls `visit` with the number and the bytes of each string or message in a message.
template <class Visit>
void for_each_string(std::string_view message, const Visit& visit) {
  using Wire = pb::internal::WireFormatLite;
  pb::io::CodedInputStream in(reinterpret_cast<const std::uint8_t*>(message.data()),
                              static_cast<int>(message.size()));
  while (in.BytesUntilLimit() > 0) {
    const std::uint32_t tag = in.ReadTag();
    const Wire::WireType wire = Wire::GetTagWireType(tag);
    const bool is_string = wire == Wire::WIRETYPE_LENGTH_DELIMITED;
    int size = 0;
    if (is_string ? !in.ReadVarintSizeAsInt(&size) || !in.Skip(size)
                  : wire == Wire::WIRETYPE_START_GROUP || !Wire::SkipField(&in, tag)) {
      throw Error("its metadata is damaged");
    }
    if (is_string) {
      visit(Wire::GetTagFieldNumber(tag), message.substr(in.CurrentPosition() - size, size));
    }
  }
}

Metadata read_metadata(const pb::Message& message, int metadata_props) {
  Metadata metadata;
  for_each_string(message.SerializeAsString(), [&](int field, std::string_view entry) {
    if (field != metadata_props) return;
    std::string_view key;
    std::string_view value;
    for_each_string(entry, [&](int part, std::string_view text) {
      if (part == ::onnx::StringStringEntryProto::kKeyFieldNumber) key = text;
      if (part == ::onnx::StringStringEntryProto::kValueFieldNumber) value = text;
    });
    metadata.emplace(key, value);
  });
  return metadata;
}

/// The doc_string with which Weft records each role of an initialiser.
const std::map<Role, std::string> role_notes{{Role::parameter, "weft: parameter"},
                                             {Role::frozen, "weft: frozen"},
                                             {Role::buffer, "weft: buffer"},
                                             {Role::constant, "weft: constant"}};

std::uint64_t parse_size(const std::string& text) {
  std::uint64_t size = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
  if (error != std::errc() || end != text.data() + text.size()) {
    throw Error("its offset or length is not a number");
  }
  return size;
}

/// A tensor from one of the fields of typed numbers.
template <class T, class Numbers>
Tensor from_numbers(const Numbers& numbers, const Shape& shape) {
  return tensor<T>(std::vector<T>(numbers.begin(), numbers.end()), shape);
}

class Reader {
 public:
  explicit Reader(const fs::path& file) : folder_(fs::absolute(file).parent_path()) {}

  Graph read(::onnx::ModelProto& model) && {
    for (const auto& opset : model.opset_import()) {
      if (is_own(opset.domain())) graph_.opset = std::max(graph_.opset, opset.version());
    }
    if (!model.has_graph() || model.opset_import().empty()) {
      throw Error("it has no graph or no opset, so it is truncated, or is not an ONNX model");
    }
    if (graph_.opset > newest_opset) {
      throw Error(
          fmt::format("it has opset {}, and the newest that Weft knows is {}; export it "
                      "with an older opset_version",
                      graph_.opset, newest_opset));
    }
    graph_.producer = model.producer_name().substr(0, max_name);
    ::onnx::GraphProto& graph = *model.mutable_graph();
    if (!graph.sparse_initializer().empty()) graph_.unsupported.insert("sparse initialisers");
    for (const TensorProto& stored : graph.initializer()) add_initializer(stored);
    for (const auto* infos : {&graph.input(), &graph.value_info()}) {
      for (const ValueInfoProto& info : *infos) {
        const auto found = graph_.initializers.find(info.name());
        if (found == graph_.initializers.end()) continue;
        found->second.metadata.merge(read_metadata(info, value_metadata));
      }
    }
    for (const ValueInfoProto& input : graph.input()) {
      if (!graph_.initializers.contains(input.name())) add_input(input);
    }
    for (const auto& output : graph.output()) {
      graph_.outputs.push_back({checked_name(output.name())});
    }
    for (const auto& node : graph.node()) add_node(node);
    // Reading the metadata serialises the graph, which would otherwise copy these too.
    graph.clear_initializer();
    graph.clear_node();
    graph_.metadata = read_metadata(graph, graph_metadata);
    return std::move(graph_);
  }

  /// Returns an undefined tensor if Weft lacks the stored type.
  Tensor read(const TensorProto& stored) {
    std::optional<DType> dtype = storage_type(stored);
    if (!dtype) dtype = known_type(stored.data_type());
    if (!dtype) return {};
    try {
      const detail::Spec spec{*dtype, Integers(stored.dims().begin(), stored.dims().end())};
      spec.check();
      return read_elements(stored, spec);
    } catch (const Error& error) {
      throw Error(fmt::format("the tensor \"{}\": {}", checked_name(stored.name()), error.what()));
    }
  }

 private:
  static bool is_own(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

  /// The type of a frozen weight that Weft wrote in 16 bits. Other models compute in those types.
  static std::optional<DType> storage_type(const TensorProto& stored) {
    if (stored.doc_string() != role_notes.at(Role::frozen) || !stored.has_raw_data()) return {};
    if (stored.data_type() == TensorProto::BFLOAT16) return DType::bfloat16;
    if (stored.data_type() == TensorProto::FLOAT16) return DType::float16;
    return {};
  }

  std::optional<DType> known_type(int number) {
    const std::optional<DType> dtype = dtype_from_number(number);
    if (!dtype) {
      const std::string name = ::onnx::TensorProto_DataType_Name(number);
      graph_.unsupported.insert("the type " + (name.empty() ? std::to_string(number) : name));
    }
    return dtype;
  }

  Tensor read_elements(const TensorProto& stored, const detail::Spec& spec) {
    const bool narrow = stored.data_type() == TensorProto::INT32;
    const std::size_t size = narrow ? spec.bytes() / 2 : spec.bytes();
    const auto from_raw = [&](const std::string& raw) {
      if (raw.size() != size) {
        throw Error(fmt::format("{} needs {} bytes, not {}", to_string(spec), size, raw.size()));
      }
      if (!narrow) return from_bytes(std::as_bytes(std::span(raw)), spec.dtype, spec.shape);
      std::vector<std::int32_t> numbers(spec.count());
      std::ranges::copy(raw, reinterpret_cast<char*>(numbers.data()));
      return from_numbers<std::int64_t>(numbers, spec.shape);
    };
    if (stored.data_location() == TensorProto::EXTERNAL) return from_raw(external(stored, size));
    if (stored.has_raw_data()) return from_raw(stored.raw_data());
    switch (stored.data_type()) {
      case TensorProto::FLOAT: return from_numbers<float>(stored.float_data(), spec.shape);
      case TensorProto::DOUBLE: return from_numbers<double>(stored.double_data(), spec.shape);
      case TensorProto::INT64: return from_numbers<std::int64_t>(stored.int64_data(), spec.shape);
      default: return from_numbers<std::int64_t>(stored.int32_data(), spec.shape).to(spec.dtype);
    }
  }

  std::string external(const TensorProto& stored, std::size_t size) {
    std::map<std::string, std::string> keys{{"offset", "0"}, {"length", std::to_string(size)}};
    for (const auto& entry : stored.external_data()) keys[entry.key()] = entry.value();
    const std::string location = checked_name(keys["location"]);
    try {
      const fs::path file = inside_folder(location);
      const std::uint64_t offset = parse_size(keys["offset"]);
      const std::uint64_t file_size = size_of_file(file);
      if (parse_size(keys["length"]) != size) throw Error("its length does not fit the shape");
      if (offset > file_size || size > file_size - offset) throw Error("the file is too short");
      // Otherwise a small file could be read into memory any number of times.
      taken_[file] += size;
      if (taken_[file] > file_size) throw Error("tensors overlap in the file");
      return read_bytes(file, offset, size);
    } catch (const Error& error) {
      throw Error(fmt::format("its external data \"{}\": {}", location, error.what()));
    }
  }

  fs::path inside_folder(const fs::path& location) const {
    const auto require_inside = [](const fs::path& relative) {
      if (relative.is_absolute() || std::ranges::count(relative, fs::path("..")) > 0) {
        throw Error("the path leaves the model's folder");
      }
    };
    require_inside(location);
    if (location.native().find('\0') != std::string::npos) throw Error("the path has a null byte");
    std::error_code error;
    fs::path file = fs::canonical(folder_ / location, error);
    if (error) throw Error(error.message());
    // A symbolic link could lead out of the folder too.
    require_inside(file.lexically_relative(fs::canonical(folder_)));
    return file;
  }

  void add_initializer(const TensorProto& stored) {
    Initializer initializer{read(stored)};
    for (const auto& [role, note] : role_notes) {
      if (stored.doc_string() == note) initializer.role = role;
    }
    if (!graph_.initializers.emplace(checked_name(stored.name()), initializer).second) {
      throw Error(fmt::format("two initialisers are named \"{}\"", stored.name()));
    }
  }

  void add_input(const ValueInfoProto& info) {
    Port& port = graph_.inputs.emplace_back(Port{checked_name(info.name())});
    const auto& type = info.type().tensor_type();
    if (!type.has_shape()) {
      graph_.unsupported.insert("an input that is not a tensor with a shape");
      return;
    }
    port.dtype = known_type(type.elem_type()).value_or(port.dtype);
    for (const auto& dim : type.shape().dim()) {
      const bool is_fixed = dim.has_dim_value() && dim.dim_value() >= 0;
      if (!is_fixed && !batch_name_) {
        batch_name_ = dim.dim_param();
        port.shape.push_back(batch);
      } else if (!is_fixed) {
        port.shape.push_back(is_batch(dim.dim_param(), port)
                                 ? batch
                                 : named_length(dim.dim_param(), port.shape.rank()));
      } else {
        port.shape.push_back(dim.dim_value());
      }
    }
  }

  /// The length of a free axis other than the batch, from its name in the file. PyTorch writes a
  /// multiple of a length as "16*name".
  static Dim named_length(std::string_view text, std::size_t axis) {
    std::int64_t scale = 1;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), scale);
    const auto digits = static_cast<std::size_t>(end - text.data());
    const bool is_multiple =
        error == std::errc() && scale > 0 && text.substr(digits).starts_with('*');
    std::string name(text.substr(is_multiple ? digits + 1 : 0, 60));
    std::ranges::replace_if(
        name, [](unsigned char c) { return c > 127 || std::isalnum(c) == 0; }, '_');
    if (name.empty()) name = fmt::format("length{}", axis);
    if (std::isdigit(name[0]) != 0) name.insert(0, "_");
    return free_length(name) * (is_multiple ? scale : 1);
  }

  /// Whether the next axis of `port`, which is free, is the batch size: it is the port's first
  /// axis, or has the name of the model's first free axis.
  bool is_batch(const std::string& name, const Port& port) const {
    return port.shape.rank() == 0 || (!name.empty() && name == batch_name_);
  }

  Attribute read(const AttributeProto& stored) {
    switch (stored.type()) {
      case AttributeProto::INT: return std::int64_t{stored.i()};
      case AttributeProto::FLOAT: return double{stored.f()};
      case AttributeProto::STRING: return stored.s();
      case AttributeProto::TENSOR: return read(stored.t());
      case AttributeProto::INTS: return Integers(stored.ints().begin(), stored.ints().end());
      case AttributeProto::FLOATS:
        return std::vector<double>(stored.floats().begin(), stored.floats().end());
      case AttributeProto::STRINGS: return Names(stored.strings().begin(), stored.strings().end());
      default: return {};
    }
  }

  void add_node(const ::onnx::NodeProto& stored) {
    Node& node = graph_.nodes.emplace_back();
    node.op =
        checked_name((is_own(stored.domain()) ? "" : stored.domain() + ".") + stored.op_type());
    node.name = stored.name().substr(0, max_name);
    node.number = static_cast<int>(graph_.nodes.size());
    node.metadata = read_metadata(stored, node_metadata);
    for (const auto& name : stored.input()) node.inputs.push_back(checked_name(name));
    for (const auto& name : stored.output()) node.outputs.push_back(checked_name(name));
    for (const auto& entry : stored.attribute()) {
      node.attributes[checked_name(entry.name())] = read(entry);
    }
  }

  fs::path folder_;
  Graph graph_;
  std::optional<std::string> batch_name_;
  std::map<fs::path, std::uint64_t> taken_;  ///< The bytes read from each file of external data.
};

void write(const Tensor& value, TensorProto& out) {
  const detail::Array array = detail::fetch(value);
  out.set_data_type(static_cast<int>(type_number(value.dtype())));
  for (const Dim& length : value.shape()) out.add_dims(length);
  out.mutable_raw_data()->assign(array.data<char>(), array.data<char>() + array.spec.bytes());
}

void write(const Port& port, ValueInfoProto& out) {
  out.set_name(port.name);
  auto& type = *out.mutable_type()->mutable_tensor_type();
  type.set_elem_type(static_cast<int>(type_number(port.dtype)));
  auto& shape = *type.mutable_shape();
  for (const Dim& length : port.shape) {
    if (length.is_fixed()) {
      shape.add_dim()->set_dim_value(length);
    } else {
      shape.add_dim()->set_dim_param(to_string(length));
    }
  }
}

struct AttributeWriter {
  AttributeProto& out;

  void operator()(std::monostate /*other*/) const {}
  void operator()(std::int64_t number) const {
    out.set_type(AttributeProto::INT);
    out.set_i(number);
  }
  void operator()(double number) const {
    out.set_type(AttributeProto::FLOAT);
    out.set_f(static_cast<float>(number));
  }
  void operator()(const std::string& text) const {
    out.set_type(AttributeProto::STRING);
    out.set_s(text);
  }
  void operator()(const Tensor& value) const {
    out.set_type(AttributeProto::TENSOR);
    write(value, *out.mutable_t());
  }
  void operator()(const Integers& numbers) const {
    out.set_type(AttributeProto::INTS);
    for (const std::int64_t number : numbers) out.add_ints(number);
  }
  void operator()(const std::vector<double>& numbers) const {
    out.set_type(AttributeProto::FLOATS);
    for (const double number : numbers) out.add_floats(static_cast<float>(number));
  }
  void operator()(const Names& texts) const {
    out.set_type(AttributeProto::STRINGS);
    for (const std::string& text : texts) out.add_strings(text);
  }
};

void write(const Node& node, ::onnx::NodeProto& out) {
  out.set_op_type(node.op);
  out.set_name(node.name);
  for (const std::string& name : node.inputs) out.add_input(name);
  for (const std::string& name : node.outputs) out.add_output(name);
  for (const auto& [name, value] : node.attributes) {
    AttributeProto& attribute = *out.add_attribute();
    attribute.set_name(name);
    std::visit(AttributeWriter{attribute}, value);
  }
  for (const auto& [key, value] : node.metadata) {
    ::onnx::StringStringEntryProto entry;
    entry.set_key(key);
    entry.set_value(value);
    *out.mutable_unknown_fields()->AddLengthDelimited(node_metadata) = entry.SerializeAsString();
  }
}

}  // namespace

std::optional<DType> dtype_from_number(std::int64_t number) {
  switch (number) {
    case TensorProto::FLOAT: return DType::float32;
    case TensorProto::DOUBLE: return DType::float64;
    case TensorProto::INT32:
    case TensorProto::INT64: return DType::int64;
    case TensorProto::UINT8: return DType::uint8;
    case TensorProto::BOOL: return DType::boolean;
    default: return {};
  }
}

std::int64_t type_number(DType dtype) {
  switch (dtype) {
    case DType::float32: return TensorProto::FLOAT;
    case DType::float64: return TensorProto::DOUBLE;
    case DType::int64: return TensorProto::INT64;
    case DType::uint8: return TensorProto::UINT8;
    case DType::bfloat16: return TensorProto::BFLOAT16;
    case DType::float16: return TensorProto::FLOAT16;
    case DType::boolean: break;
  }
  return TensorProto::BOOL;
}

Graph read_graph(const fs::path& file) {
  ::onnx::ModelProto model;
  parse(file, model);
  return Reader(file).read(model);
}

std::string read_preparation_note(const fs::path& file) {
  ::onnx::ModelProto model;
  parse(file, model);
  for (const auto& entry : model.metadata_props()) {
    if (entry.key() == preparation_key) return entry.value();
  }
  return {};
}

Tensor read_tensor(const fs::path& file) {
  TensorProto stored;
  parse(file, stored);
  return Reader(file).read(stored);
}

void write_graph(const fs::path& file, const Graph& graph) {
  ::onnx::ModelProto model;
  model.set_ir_version(written_ir_version);
  model.set_producer_name("weft");
  model.set_producer_version(std::string(version()));
  model.add_opset_import()->set_version(graph.opset);
  if (!graph.preparation.empty()) {
    ::onnx::StringStringEntryProto& entry = *model.add_metadata_props();
    entry.set_key(preparation_key);
    entry.set_value(graph.preparation);
  }
  ::onnx::GraphProto& out = *model.mutable_graph();
  out.set_name("model");
  for (const Port& port : graph.inputs) write(port, *out.add_input());
  for (const Port& port : graph.outputs) write(port, *out.add_output());
  for (const Node& node : graph.nodes) write(node, *out.add_node());
  for (const auto& [name, initializer] : graph.initializers) {
    TensorProto& stored = *out.add_initializer();
    stored.set_name(name);
    if (initializer.role != Role::unknown) stored.set_doc_string(role_notes.at(initializer.role));
    write(initializer.value, stored);
  }
  if (model.ByteSizeLong() > max_file_size) throw Error("an ONNX file must be under 2 GiB");
  const std::string bytes = model.SerializeAsString();
  detail::replace_file(file, {std::as_bytes(std::span(bytes))});
}

}  // namespace weft::onnx
