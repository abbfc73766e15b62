#pragma once

// Differential privacy and secure aggregation. docs/privacy.md says what each does and does not
// protect.
//
// Only from_ledger() waits, for the disk. An argument that is out of range throws an Error. Threads
// may share what none of them changes.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

namespace weft {

/// DP-SGD at each site. Each row joins each batch independently at random (Poisson sampling), its
/// gradient is clipped separately, and the sum gets Gaussian noise. Give either `noise` or
/// `epsilon`.
struct Privacy {
  double clip = 1;              ///< The greatest norm of one row's gradient.
  std::optional<double> noise;  ///< The noise's standard deviation, as a multiple of `clip`.
  /// The target epsilon: each site uses the least noise that keeps all the job's rounds within it.
  std::optional<double> epsilon;
  double delta = 1e-5;

  /// Throws if a setting is out of range, and names it.
  void check() const;
};

/// The most that all jobs together may reveal of one row of a dataset.
struct PrivacyBudget {
  double epsilon = 0;
  double delta = 1e-5;

  void check() const;
};

/// The coordinator learns only the sum of the sites' updates.
struct SecureAggregation {
  /// The fewest sites that a sum may have. A sum also needs more than half of the sites in its
  /// round.
  std::int64_t threshold = 2;
  /// A weight's change in one round is clipped to [-range, range].
  double range = 1000;

  void check() const;
};

/// Adds up the privacy loss of DP-SGD steps, as Rényi differential privacy (Mironov, Talwar and
/// Zhang, 2019). Two datasets are neighbours if one has a row more than the other.
class PrivacyAccountant {
 public:
  /// Starts with no privacy loss, at the orders 1.1 to 10.9 by 0.1, 12 to 63, and a few more up to
  /// 1024.
  PrivacyAccountant();
  /// Orders are above 1. `spent` is empty, or has a divergence for each.
  explicit PrivacyAccountant(std::vector<double> orders, std::vector<double> spent = {});

  /// Loads the privacy loss that a site has recorded for a dataset. Throws if the file is missing
  /// or damaged.
  static PrivacyAccountant from_ledger(const std::filesystem::path& file);

  /// Accounts for steps in which each row takes part with the probability `sample_rate`.
  void add(double noise, double sample_rate, std::int64_t steps);
  /// The smallest epsilon over all orders, by the conversion of Balle et al. (2020).
  double epsilon(double delta) const;

  const std::vector<double>& orders() const { return orders_; }
  const std::vector<double>& spent() const { return spent_; }

 private:
  std::vector<double> orders_;
  std::vector<double> spent_;
};

/// The least noise, to 0.01%, at which `steps` steps of DP-SGD stay within the budget. Throws if
/// none does.
double noise_for(const PrivacyBudget& budget, double sample_rate, std::int64_t steps);

}  // namespace weft
