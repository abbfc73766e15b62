#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <weft/error.hpp>
#include <weft/privacy.hpp>

namespace weft::detail {

/// A number of DP-SGD steps, with the settings that decide their privacy cost.
struct Spending {
  double noise = 0;
  double sample_rate = 0;
  std::int64_t steps = 0;
};

/// Thrown if work would exceed the privacy budget. Unlike a ledger's other errors it names no file,
/// so it may be shown to a peer.
struct OverBudget : Error {
  using Error::Error;
};

/// Records the privacy budget that all jobs together have spent on one dataset, in
/// `state_dir/privacy/DATASET.json`.
///
/// The file is the only record, so threads and processes may share it. Every call throws if it is
/// damaged or cannot be read. Without a file, nothing has been spent.
class Ledger {
 public:
  /// The caller must have validated `budget`.
  Ledger(const std::filesystem::path& state_dir, std::string dataset, PrivacyBudget budget);

  const std::filesystem::path& file() const { return file_; }
  const PrivacyBudget& budget() const { return budget_; }
  /// Epsilon so far, at the budget's delta.
  double spent() const { return account().epsilon(budget_.delta); }

  /// Throws unless the budget has room for this, and the file can be written. Spends nothing.
  void check(const Spending& spending) const { update(spending, false); }
  /// Like check, but records the spending, which is on disk when this returns. Returns the total
  /// epsilon.
  double charge(const Spending& spending) const { return update(spending, true); }

 private:
  PrivacyAccountant account() const;
  double update(const Spending& spending, bool spend) const;

  std::filesystem::path file_;
  std::string dataset_;
  PrivacyBudget budget_;
};

}  // namespace weft::detail
