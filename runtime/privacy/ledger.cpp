#include "runtime/privacy/ledger.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <system_error>
#include <weft/error.hpp>

#include "runtime/base/digest.hpp"
#include "runtime/base/file.hpp"
#include "runtime/base/text.hpp"
#include "runtime/data/input_file.hpp"

namespace weft {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr int version = 1;

/// Hashes the numbers' bits, so that the checksum does not depend on how they are printed.
std::string checksum(const PrivacyAccountant& account) {
  std::string bytes;
  for (const auto* numbers : {&account.orders(), &account.spent()}) {
    bytes.append(reinterpret_cast<const char*>(numbers->data()), numbers->size() * sizeof(double));
  }
  return detail::sha256_hex(std::as_bytes(std::span(bytes)));
}

void save(const fs::path& file, const PrivacyAccountant& account) {
  const Json json{{"weft_ledger", version},
                  {"orders", account.orders()},
                  {"spent", account.spent()},
                  {"sha256", checksum(account)}};
  const std::string text = json.dump() + "\n";
  detail::replace_file(file, {std::as_bytes(std::span(text))}, detail::Readers::owner);
}

/// Percent-encodes text as a file name. Different texts give different names.
std::string escaped(std::string_view name) {
  std::string result;
  for (const unsigned char c : name) {
    const bool plain = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
                       c == '-' || c == '_';
    result += plain ? std::string(1, static_cast<char>(c)) : fmt::format("%{:02X}", c);
  }
  return result;
}

}  // namespace

PrivacyAccountant PrivacyAccountant::from_ledger(const fs::path& file) {
  const std::string text = data::Input(file).read_rest();
  try {
    const Json json = Json::parse(text);
    if (!json.at("weft_ledger").is_number_integer()) throw Error("it has no version");
    if (json.at("weft_ledger") != version) {
      throw Error(fmt::format("its version is {}, and this Weft reads version {}",
                              json.at("weft_ledger").dump(), version));
    }
    PrivacyAccountant account(json.at("orders").get<std::vector<double>>(),
                              json.at("spent").get<std::vector<double>>());
    if (json.at("sha256") != checksum(account)) throw Error("its checksum is wrong");
    return account;
  } catch (const Json::exception&) {
    throw Error(fmt::format("the privacy ledger {} is damaged, or is no ledger", file.string()));
  } catch (const Error& error) {
    throw Error(fmt::format("the privacy ledger {} is unusable: {}", file.string(), error.what()));
  }
}

namespace detail {

Ledger::Ledger(const fs::path& state_dir, std::string dataset, PrivacyBudget budget)
    : file_(state_dir / "privacy" / (escaped(dataset) + ".json")),
      dataset_(std::move(dataset)),
      budget_(budget) {}

PrivacyAccountant Ledger::account() const {
  std::error_code ignored;  // from_ledger reports any other problem.
  const bool is_new = fs::symlink_status(file_, ignored).type() == fs::file_type::not_found;
  return is_new ? PrivacyAccountant() : PrivacyAccountant::from_ledger(file_);
}

double Ledger::update(const Spending& spending, bool spend) const {
  const fs::path folder = file_.parent_path();
  make_private_folder(folder);
  // Lock a separate file: each change replaces the ledger, which would discard a lock on it.
  const FileLock lock(folder / "lock");
  const PrivacyAccountant before = account();
  PrivacyAccountant after = before;
  after.add(spending.noise, spending.sample_rate, spending.steps);
  const double epsilon = after.epsilon(budget_.delta);
  if (epsilon > budget_.epsilon) {
    throw OverBudget(fmt::format(
        "the privacy budget of \"{}\" is epsilon {:g} at delta {:g}, of which {:.4g} is spent, and "
        "this work would bring that to {:.4g}",
        printable(dataset_), budget_.epsilon, budget_.delta, before.epsilon(budget_.delta),
        epsilon));
  }
  save(file_, spend ? after : before);
  return epsilon;
}

}  // namespace detail
}  // namespace weft
