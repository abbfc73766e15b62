#include "actors/net/launch_messages.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <weft/error.hpp>

#include "actors/net/address.hpp"

namespace weft::actors {
namespace {

constexpr std::string_view launch_version = "1";
/// Stands for a field that has no value.
constexpr std::string_view no_value = "-";

/// Reads the words of one line, after checking its kind and version.
class LaunchLine {
 public:
  LaunchLine(std::string_view line, std::string_view kind) : rest_(line), kind_(kind) {
    if (line.size() > max_launch_line_bytes || !line.ends_with('\n')) refuse();
    rest_.remove_suffix(1);
    if (word() != kind) refuse();
    if (word() != launch_version) {
      throw Error("the processes of this launch have different versions of Weft");
    }
  }

  bool is_done() const { return rest_.empty(); }

  std::string_view word() {
    const std::string_view found = rest_.substr(0, rest_.find(' '));
    const auto is_visible = [](char letter) { return letter > ' ' && letter <= '~'; };
    if (found.empty() || !std::ranges::all_of(found, is_visible)) refuse();
    rest_.remove_prefix(std::min(found.size() + 1, rest_.size()));
    return found;
  }

  std::int64_t number(std::int64_t least, std::int64_t most) {
    const std::string_view text = word();
    std::int64_t value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || end != text.data() + text.size()) refuse();
    if (value < least || value > most) refuse();
    return value;
  }

  std::string address() { return Address::parse("use", std::string(word())).where(); }

  /// Skips the next word if it is `no_value`, and returns whether it was.
  bool skips_absent() {
    if (rest_.substr(0, rest_.find(' ')) != no_value) return false;
    word();
    return true;
  }

 private:
  [[noreturn]] void refuse() const { throw Error(fmt::format("it is not a {} line", kind_)); }

  std::string_view rest_;
  std::string_view kind_;
};

}  // namespace

std::string rank_name(int rank) {
  return fmt::format("rank-{}", rank);
}

RendezvousRecord RendezvousRecord::parse(std::string_view line) {
  LaunchLine in(line, "weft-rendezvous");
  RendezvousRecord record{std::string(in.word()), {in.address()}};
  while (!in.is_done()) record.addresses.push_back(in.address());
  return record;
}

std::string RendezvousRecord::line() const {
  return fmt::format("weft-rendezvous {} {} {}\n", launch_version, secret,
                     fmt::join(addresses, " "));
}

LaunchOffer LaunchOffer::parse(std::string_view line) {
  LaunchLine in(line, "weft-offer");
  return {static_cast<int>(in.number(1, max_launch_size)),
          Duration(in.number(0, for_ever.count())),
          std::string(in.word()),
          in.address(),
          in.skips_absent() ? "" : in.address(),
          in.number(0, 1) == 1};
}

std::string LaunchOffer::line() const {
  return fmt::format("weft-offer {} {} {} {} {} {} {:d}\n", launch_version, size, timeout.count(),
                     secret, listen, metrics.empty() ? no_value : metrics, metrics_public);
}

LaunchState LaunchState::parse(std::string_view line) {
  LaunchLine in(line, "weft-state");
  LaunchState state{static_cast<std::uint16_t>(in.number(0, UINT16_MAX)),
                    static_cast<NodeMetrics>(in.number(0, 2))};
  if (!in.skips_absent()) state.exit_status = static_cast<int>(in.number(0, UINT8_MAX));
  return state;
}

std::string LaunchState::line() const {
  return fmt::format("weft-state {} {} {} {}\n", launch_version, port, static_cast<int>(metrics),
                     exit_status ? std::to_string(*exit_status) : std::string(no_value));
}

}  // namespace weft::actors
