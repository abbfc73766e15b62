#pragma once

// How a coordinator aggregates the sites' updates into the next model. docs/methods.md has the
// formulas.
//
// The library's strategies wait for nothing, and are not thread-safe by themselves.

#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <vector>
#include <weft/tensor.hpp>

namespace weft {

namespace detail {
class Average;
}

/// An aggregation strategy. A federation calls begin(), add() for each update, and finish(), one
/// call at a time and from any thread. A round that fails may end after any of them, and its
/// changes to `state` are undone.
///
/// A strategy sees the floating weights that the sites share and train, at home. An update has been
/// checked before it gets here: it has their names, shapes and types, and is finite.
class Strategy {
 public:
  /// What the strategy requires of the sites and of the rounds.
  struct Needs {
    /// Sites add `proximal` / 2 times the squared distance from the round's model to their loss.
    double proximal = 0;
    /// Sites keep control variates, and correct each step by the difference from controls().
    bool controls = false;
    /// Whether the strategy needs each update separately. False if a single contribution with the
    /// updates' mean, weighted by rows, would do.
    bool each_update = true;
    /// A round with fewer updates fails.
    std::int64_t least_sites = 1;
    /// If above 0, a round ends once it has this many updates, and slower sites' updates count in a
    /// later round.
    std::int64_t buffer = 0;
    /// Sites keep their optimiser's state from round to round, unless the federation's options say
    /// otherwise.
    bool optimizer_state = false;
  };

  struct Start {
    std::int64_t round = 1;
    Weights model;
    /// The names of the trainable weights in `model`. The others are buffers, such as a batch
    /// norm's statistics.
    std::set<std::string> parameters;
    /// Every site that the federation has known, even if it is not in this round.
    std::int64_t sites = 1;
  };

  struct Contribution {
    std::string site;
    /// The site's weights after training. In a stale update, the parameters are this round's plus
    /// the site's change.
    Weights weights;
    std::int64_t rows = 1;
    std::int64_t staleness = 0;  ///< How many rounds ago the site started on it.
    double rate_sum = 0;         ///< The learning rates of the site's steps, added up.
  };

  Strategy() = default;
  Strategy(const Strategy&) = delete;
  Strategy& operator=(const Strategy&) = delete;
  virtual ~Strategy() = default;

  /// For messages, and to tell whether a checkpoint is this strategy's.
  virtual std::string name() const = 0;
  virtual Needs needs() const { return {}; }

  virtual void begin(const Start& start) = 0;
  /// With Needs::controls, after begin(): the coordinator's control variate for each parameter.
  virtual Weights controls() const { return {}; }
  /// In the order of the sites' names or, with a buffer, of arrival. If this throws an Error, the
  /// round goes on without that site.
  virtual void add(const Contribution& update) = 0;
  /// The next model, with the names and shapes of Start::model.
  virtual Weights finish() = 0;

  /// Everything that must persist from one round to the next. Checkpoints save and restore it.
  Weights state;
};

/// The mean of the updates, weighted by rows and summed in float64.
class FedAvg : public Strategy {
 public:
  std::string name() const override { return "fedavg"; }
  Needs needs() const override { return {.each_update = false}; }
  void begin(const Start& start) override;
  void add(const Contribution& update) override;
  Weights finish() override;

 protected:
  const Start& start() const { return start_; }
  /// A parameter's next value. Buffers always take the mean, so a variance stays positive.
  virtual Tensor step(const std::string& name, const Tensor& current, const Tensor& mean);

 private:
  Start start_;
  std::shared_ptr<detail::Average> average_;
};

// Each constructor below throws if a setting is out of range.

/// FedAvg, with sites held near the round's model (Li et al., 2020).
class FedProx : public FedAvg {
 public:
  explicit FedProx(double mu = 0.01);
  std::string name() const override { return "fedprox"; }
  Needs needs() const override { return {.proximal = mu_, .each_update = false}; }

 private:
  double mu_;
};

/// SGD with momentum at the coordinator (Hsu et al., 2019).
class FedAvgM : public FedAvg {
 public:
  explicit FedAvgM(double lr = 1, double momentum = 0.9);
  std::string name() const override { return "fedavgm"; }

 private:
  Tensor step(const std::string& name, const Tensor& current, const Tensor& mean) override;

  double lr_;
  double momentum_;
};

/// For slow links (Douillard et al., 2023): sites take many steps in a round and keep their
/// optimiser's state, and the coordinator takes a step of SGD with Nesterov momentum.
class DiLoCo : public FedAvg {
 public:
  explicit DiLoCo(double lr = 0.7, double momentum = 0.9);
  std::string name() const override { return "diloco"; }
  Needs needs() const override { return {.each_update = false, .optimizer_state = true}; }

 private:
  Tensor step(const std::string& name, const Tensor& current, const Tensor& mean) override;

  double lr_;
  double momentum_;
};

struct AdaptiveOptions {
  double lr = 0.01;
  double beta1 = 0.9;
  double beta2 = 0.99;
  double tau = 1e-3;
};

/// Adam at the coordinator, without bias correction (Reddi et al., 2021).
class FedAdam : public FedAvg {
 public:
  explicit FedAdam(const AdaptiveOptions& options = {});
  std::string name() const override { return "fedadam"; }

 protected:
  /// The next second moment, from the last and the square of the round's change.
  virtual Tensor second_moment(const Tensor& last, const Tensor& square, double beta2) const;

 private:
  Tensor step(const std::string& name, const Tensor& current, const Tensor& mean) override;

  AdaptiveOptions options_;
};

/// The same with Yogi's second moment, which changes by bounded amounts.
class FedYogi : public FedAdam {
 public:
  using FedAdam::FedAdam;
  std::string name() const override { return "fedyogi"; }

 private:
  Tensor second_moment(const Tensor& last, const Tensor& square, double beta2) const override;
};

/// Control variates against the sites' drift (Karimireddy et al., 2020, option II). Each site
/// counts the same, whatever its number of rows.
class Scaffold : public FedAvg {
 public:
  explicit Scaffold(double lr = 1);
  std::string name() const override { return "scaffold"; }
  Needs needs() const override { return {.controls = true}; }
  void begin(const Start& start) override;
  Weights controls() const override { return controls_; }
  void add(const Contribution& update) override;

 private:
  Tensor step(const std::string& name, const Tensor& current, const Tensor& mean) override;

  double lr_;
  Weights controls_;
  Weights changes_;
  std::int64_t count_ = 0;
};

/// Buffered asynchronous training (Nguyen et al., 2022). Each site counts the same, but a change
/// that is n rounds stale is divided by the square root of 1 + n.
class FedBuff : public FedAvg {
 public:
  explicit FedBuff(std::int64_t buffer, double lr = 1);
  std::string name() const override { return "fedbuff"; }
  Needs needs() const override { return {.buffer = buffer_}; }
  void begin(const Start& start) override;
  void add(const Contribution& update) override;

 private:
  Tensor step(const std::string& name, const Tensor& current, const Tensor& mean) override;

  std::int64_t buffer_;
  double lr_;
  Weights changes_;
  std::int64_t count_ = 0;
};

/// For strategies that compare the updates with each other, and so hold them all.
class HoldingStrategy : public Strategy {
 public:
  void begin(const Start& start) override;
  void add(const Contribution& update) override;
  Weights finish() override;

 protected:
  /// Aggregates the updates. There is always at least one, and at least Needs::least_sites.
  virtual Weights combine(const std::vector<Weights>& updates) const = 0;

 private:
  std::vector<Weights> updates_;
};

// These three withstand faulty sites. They ignore row counts, which a site could overstate.

/// Each element's median (Yin et al., 2018): of an even count, the mean of the middle two.
class Median : public HoldingStrategy {
 public:
  std::string name() const override { return "median"; }

 private:
  Weights combine(const std::vector<Weights>& updates) const override;
};

/// Each element's mean, after dropping the fraction `trim` of the values at each end. The number
/// dropped is rounded down.
class TrimmedMean : public HoldingStrategy {
 public:
  explicit TrimmedMean(double trim = 0.2);
  std::string name() const override { return "trimmed_mean"; }

 private:
  Weights combine(const std::vector<Weights>& updates) const override;

  double trim_;
};

/// The mean of the `keep` updates that lie nearest to the others (Blanchard et al., 2017). A `keep`
/// of 0 means all but `faulty`.
class MultiKrum : public HoldingStrategy {
 public:
  explicit MultiKrum(std::int64_t faulty, std::int64_t keep = 0);
  std::string name() const override { return "multi_krum"; }
  Needs needs() const override;

 private:
  Weights combine(const std::vector<Weights>& updates) const override;

  std::int64_t faulty_;
  std::int64_t keep_;
};

}  // namespace weft
