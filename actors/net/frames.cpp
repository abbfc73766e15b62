#include "actors/net/frames.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <utility>

#include "actors/core/receive_limits.hpp"
#include "actors/messages/tables.hpp"
#include "runtime/base/text.hpp"
#include "runtime/base/verify_flatbuffer.hpp"

namespace weft::actors {
namespace {

constexpr const char* hello_identifier = "WEFT";
constexpr const char* not_weft = "it did not begin with a Weft handshake";

void write_header(std::vector<char>& out, FrameKind kind, std::size_t payload_bytes) {
  const std::size_t length = payload_bytes + 1;
  for (const int shift : {24, 16, 8, 0}) out.push_back(static_cast<char>(length >> shift));
  out.push_back(static_cast<char>(kind));
}

std::span<const char> bytes_of(const detail::Builder& builder) {
  return {reinterpret_cast<const char*>(builder.GetBufferPointer()), builder.GetSize()};
}

/// The memory that a queued packet uses, apart from its tensors.
std::size_t footprint(const Packet& packet) {
  return sizeof(Packet) + packet.bytes.size();
}

std::size_t limit_of(FrameKind kind) {
  switch (kind) {
    case FrameKind::hello:
    case FrameKind::goodbye: return max_greeting_bytes;
    case FrameKind::parcel: return max_parcel_bytes;
    case FrameKind::chunk: return max_chunk_bytes;
    case FrameKind::certificate: return max_chain_bytes;
    case FrameKind::heartbeat:
    case FrameKind::probe: return 0;
  }
  throw Error(fmt::format("frame kind {} is unknown", static_cast<unsigned>(kind)));
}

}  // namespace

void write_frame(std::vector<char>& out, FrameKind kind, std::span<const char> payload) {
  write_header(out, kind, payload.size());
  out.insert(out.end(), payload.begin(), payload.end());
}

void write_hello(std::vector<char>& out, const Hello& hello) {
  const auto patience =
      std::min<Duration::rep>(hello.patience.count(), std::numeric_limits<std::uint32_t>::max());
  detail::Builder builder;
  const auto if_given = [&](const std::string& text) {
    return text.empty() ? flatbuffers::Offset<flatbuffers::String>() : builder.CreateString(text);
  };
  const auto name = builder.CreateString(hello.identity.name);
  const auto listen = if_given(hello.addresses.listen);
  const auto metrics = if_given(hello.addresses.metrics);
  builder.Finish(schema::CreateHello(builder, hello.versions.oldest, hello.versions.newest, name,
                                     static_cast<schema::PeerRole>(hello.identity.role),
                                     static_cast<std::uint32_t>(patience), listen, metrics,
                                     static_cast<schema::Service>(hello.service)),
                 hello_identifier);
  write_frame(out, FrameKind::hello, bytes_of(builder));
}

void write_goodbye(std::vector<char>& out, const std::string& reason) {
  write_frame(out, FrameKind::goodbye, std::string_view(reason).substr(0, max_greeting_bytes));
}

void PacketWriter::push(Packet packet) {
  if (backlog_ > max_backlog_bytes) {
    throw Error(
        fmt::format("it does not read: over {} bytes of messages wait for it", max_backlog_bytes));
  }
  if (tensor_backlog_ > max_tensor_backlog_) {
    throw Error(
        fmt::format("it reads too slowly: over {} bytes of tensors wait for it (max_backlog)",
                    max_tensor_backlog_));
  }
  backlog_ += footprint(packet);
  tensor_backlog_ += tensor_weight(packet);
  queue_.push_back(std::move(packet));
}

std::uint64_t PacketWriter::tensor_weight(const Packet& packet) const {
  return std::min(bytes_of(packet.arrays), max_tensor_backlog_ / 4);
}

void PacketWriter::write(std::vector<char>& out, std::size_t bytes) {
  const std::size_t start = out.size();
  while (!queue_.empty() && out.size() - start < bytes) {
    if (unsent_ == 0) {
      write_parcel(out);
    } else {
      write_chunk(out);
    }
    if (unsent_ == 0) {
      backlog_ -= footprint(queue_.front());
      tensor_backlog_ -= tensor_weight(queue_.front());
      queue_.pop_front();
    }
  }
}

void PacketWriter::write_parcel(std::vector<char>& out) {
  const Packet& packet = queue_.front();
  detail::Builder builder;
  std::vector<Offset<schema::Spec>> specs;
  for (const detail::Array& array : packet.arrays) {
    specs.push_back(detail::encode(builder, array.spec));
    unsent_ += array.spec.bytes();
  }
  builder.Finish(schema::CreateParcelDirect(builder, packet.conversation, &specs, &packet.bytes));
  write_frame(out, FrameKind::parcel, bytes_of(builder));
  array_ = 0;
  offset_ = 0;
}

void PacketWriter::write_chunk(std::vector<char>& out) {
  std::size_t left = std::min<std::uint64_t>(unsent_, max_chunk_bytes);
  unsent_ -= left;
  out.reserve(out.size() + frame_header_bytes + left);
  write_header(out, FrameKind::chunk, left);
  while (left > 0) {
    const detail::Array& array = queue_.front().arrays[array_];
    const std::size_t size = std::min(left, array.spec.bytes() - offset_);
    const char* from = array.data<char>() + offset_;
    out.insert(out.end(), from, from + size);
    left -= size;
    offset_ += size;
    if (offset_ == array.spec.bytes()) {
      ++array_;
      offset_ = 0;
    }
  }
}

std::optional<FrameReader::Item> FrameReader::read(std::span<const char>& bytes) {
  while (!bytes.empty()) {
    if (header_size_ < frame_header_bytes) {
      header_[header_size_++] = static_cast<std::uint8_t>(bytes.front());
      bytes = bytes.subspan(1);
      if (header_size_ < frame_header_bytes) continue;
      open_frame();
    }
    const auto part = bytes.first(std::min(left_, bytes.size()));
    bytes = bytes.subspan(part.size());
    left_ -= part.size();
    if (kind_ == FrameKind::chunk) {
      fill_tensors(part);
    } else {
      payload_.insert(payload_.end(), part.begin(), part.end());
    }
    if (left_ > 0) continue;
    auto item = close_frame();
    header_size_ = 0;
    payload_ = std::vector<std::uint8_t>();
    payload_reservation_.reset();
    if (item) return item;
  }
  return {};
}

void FrameReader::open_frame() {
  std::size_t length = 0;
  for (std::size_t i = 0; i < 4; ++i) length = length << 8 | header_[i];
  kind_ = static_cast<FrameKind>(header_[4]);

  if (!greeted_) {
    const bool greeting = kind_ == FrameKind::hello || kind_ == FrameKind::goodbye;
    if (!greeting || length == 0 || length - 1 > max_greeting_bytes) throw Error(not_weft);
  }
  if (length == 0) throw Error("a frame has no kind");
  left_ = length - 1;
  const std::size_t limit =
      kind_ == FrameKind::parcel ? parcel_limit_.value_or(limit_of(kind_)) : limit_of(kind_);
  if (left_ > limit) {
    throw Error(
        fmt::format("a frame of {} bytes is over the limit of {} for its kind", left_, limit));
  }
  if (kind_ == FrameKind::hello && greeted_) throw Error("it sent a second handshake");
  if (kind_ == FrameKind::parcel && from_observer_) throw Error("an observer may send no message");
  if (kind_ == FrameKind::parcel && missing_ > 0) {
    throw Error(fmt::format("a message began while the last one lacked {} bytes", missing_));
  }
  if (kind_ == FrameKind::chunk && (left_ == 0 || left_ > missing_)) {
    throw Error(fmt::format("a chunk of {} bytes came where {} were due", left_, missing_));
  }
  if (kind_ == FrameKind::parcel && receive_limits_)
    payload_reservation_ = receive_limits_->reserve_parcel(left_);
}

std::optional<FrameReader::Item> FrameReader::close_frame() {
  switch (kind_) {
    case FrameKind::hello: {
      Hello hello = read_hello();
      greeted_ = true;
      from_observer_ = hello.identity.role == Role::observer && hello.service == Service::none;
      return hello;
    }
    case FrameKind::goodbye:
      return Goodbye{detail::printable(std::string(payload_.begin(), payload_.end()))};
    case FrameKind::heartbeat: return {};
    case FrameKind::probe: probed_ = true; return {};
    case FrameKind::certificate: certificate_.emplace(payload_.begin(), payload_.end()); return {};
    case FrameKind::parcel:
      if (std::optional<Packet> replacement = read_parcel()) return std::move(*replacement);
      break;
    case FrameKind::chunk: break;
  }
  if (missing_ > 0 || discards_) return {};
  for (const detail::Array& array : packet_.arrays) {
    if (array.spec.dtype == DType::boolean) detail::normalize_bools(array);
  }
  return std::exchange(packet_, {});
}

Hello FrameReader::read_hello() const {
  const auto* table = detail::verified<schema::Hello>(payload_, hello_identifier);
  if (table == nullptr) throw Error(not_weft);
  // The versions come first: another version may have roles or names that this one lacks.
  const Versions theirs{table->oldest(), table->newest()};
  if (std::max(theirs.oldest, versions_.oldest) > std::min(theirs.newest, versions_.newest)) {
    throw Error(
        fmt::format("it speaks versions {} to {} of the protocol, and this end {} to {}; "
                    "upgrade Weft at the older end",
                    theirs.oldest, theirs.newest, versions_.oldest, versions_.newest));
  }
  Hello hello{{table->name()->str(), decode(table->role())}, Duration(table->patience()), theirs};
  check_name(hello.identity.name, hello.identity.role);
  hello.addresses = {flatbuffers::GetString(table->listen()),
                     flatbuffers::GetString(table->metrics())};
  if (table->service() > schema::Service::MAX) {
    throw Error(fmt::format("service {} is unknown", static_cast<unsigned>(table->service())));
  }
  hello.service = static_cast<Service>(table->service());
  return hello;
}

std::optional<Packet> FrameReader::read_parcel() {
  const auto* table = detail::verified<schema::Parcel>(payload_);
  if (table == nullptr) throw Error("a parcel is not a valid FlatBuffer");
  check_message_bytes(table->message()->size());
  check_tensor_count(table->tensors()->size());
  if (parcel_limit_ && table->tensors()->size() > 0) {
    throw Error("a request or an answer may have no tensors");
  }

  std::vector<detail::Spec> specs;
  for (const schema::Spec* declared : *table->tensors()) {
    const detail::Spec& spec = specs.emplace_back(detail::decode(*declared));
    if (!spec.shape.is_fixed()) throw Error("a tensor's shape depends on the batch size");
    spec.check();
    missing_ += spec.bytes();
    check_tensor_bytes(missing_);
  }
  if (missing_ > room_) {
    throw Error(fmt::format("a message with {} bytes of tensors is over the {} that this end takes",
                            missing_, room_));
  }

  packet_.conversation = table->conversation();
  packet_.bytes.assign(table->message()->data(),
                       table->message()->data() + table->message()->size());
  std::optional<Packet> replacement =
      receive_limits_ ? receive_limits_->admit(packet_, missing_) : std::nullopt;
  discards_ = replacement.has_value();
  if (discards_) {
    packet_ = {};
    return replacement;
  }
  for (const detail::Spec& spec : specs) packet_.arrays.push_back(detail::Array::allocate(spec));
  array_ = 0;
  offset_ = 0;
  return {};
}

void FrameReader::fill_tensors(std::span<const char> bytes) {
  missing_ -= bytes.size();
  while (!bytes.empty() && !discards_) {
    const std::span<std::byte> room = packet_.arrays[array_].bytes().subspan(offset_);
    const std::size_t size = std::min(room.size(), bytes.size());
    std::memcpy(room.data(), bytes.data(), size);
    bytes = bytes.subspan(size);
    offset_ += size;
    if (size == room.size()) {
      ++array_;
      offset_ = 0;
    }
  }
}

}  // namespace weft::actors
