#pragma once

// The settings of a node, which its owner decides.
//
// The structs are plain values. Cluster::spawn and Cluster::serve check them, and throw if they are
// invalid. Nothing here waits.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>
#include <weft/approvals.hpp>
#include <weft/compression.hpp>
#include <weft/dataset.hpp>
#include <weft/optim.hpp>
#include <weft/plan.hpp>
#include <weft/privacy.hpp>
#include <weft/raw_data.hpp>
#include <weft/row_source.hpp>
#include <weft/tls.hpp>

namespace weft {

namespace actors {
class SiteState;
}

/// Which results derived from a dataset may leave its site. Each level includes those before it.
enum class Release : std::uint8_t {
  /// The results of the site's own training, evaluation and statistics.
  updates,
  /// The outputs of a plan on the rows, and their gradients, if the owner serves or has approved
  /// the plan, or it is a standard loss. See RemoteModule.
  activations,
  /// A driver may run any op on the rows, and read the results.
  anything,
};

/// A dataset, and its owner's rules for using it. docs/security.md says what the rules prevent, and
/// what they do not.
struct PublishedDataset {
  /// One of: arrays at home; a table, a text or images, for jobs that have a Preparation; or a
  /// callback that makes each batch. Only jobs can use the last two. An exception from a callback
  /// is logged, and the driver is told only that the callback failed.
  using Rows = std::variant<Dataset, RawData, RowSource>;

  Rows rows;
  Release release = Release::updates;
  std::vector<std::string> tags;
  /// For weft::join: one for each row, all different. Only their keyed hashes leave the site.
  std::vector<std::string> ids;
  /// The drivers that may see and use it. If empty, all.
  std::vector<std::string> allow;
  /// The drivers and nodes that may receive what it releases. If empty, all.
  std::vector<std::string> release_to;
  /// Fingerprints, from <weft/approval.hpp>. If given, no other job or survey is accepted.
  std::optional<std::vector<std::string>> approved;
  /// The fewest rows that an update, an evaluation or a statistic may be made of. Without it, no
  /// category or statistic of fewer than `default_min_rows` goes to a driver in another process.
  std::optional<std::int64_t> min_rows;
  /// If given, jobs must train privately, and all of them together stay within it. It needs a
  /// `state_dir`, where its ledger is kept. See docs/privacy.md.
  std::optional<PrivacyBudget> privacy;
  /// If given, updates leave only in secure sums of at least this many sites. It needs `tls`.
  std::optional<std::int64_t> secure_aggregation;
  /// The drivers whose jobs and surveys on it need no review.
  std::vector<std::string> trust;
  /// A fixed test split, of the same kind as `rows`. Jobs can only evaluate on it: it is never
  /// trained on, surveyed or opened, whatever `release` says. Site::replace leaves it as it is.
  std::optional<Rows> test;

  static constexpr std::int64_t default_min_rows = 5;
};

/// A tensor that every driver may use and read, and that none can change.
struct PublishedTensor {
  Tensor value;
  std::vector<std::string> tags;
};

/// A model that drivers call as a RemoteModule. Its layers and weights never leave the site.
struct ServedModel {
  Plan plan;  ///< With one output, and one input or an input and labels.
  /// The site takes one optimiser step for each backward pass through the model. Without an
  /// optimiser, the model never changes.
  std::optional<optim::Options> optimizer;
  std::vector<std::string> tags;
  std::uint64_t seed = 0;  ///< With the model's name, it fixes the masks of dropout.
};

/// The resources that a driver may use on a node.
struct Limits {
  /// The largest tensor that a driver may send or compute.
  std::uint64_t tensor_bytes = std::uint64_t{8} << 30;
  /// The quota for all the tensors and jobs of one driver. 0 means half of the memory that the
  /// process may use.
  std::uint64_t driver_bytes = 0;
  /// The most instructions in one plan, in training or in evaluation mode.
  std::uint64_t plan_instructions = 50'000;
  /// The time limit for one round, evaluation or survey, or for preparing a job's rows.
  double run_seconds = 86'400;
  /// The most disk space, in `state_dir`, for the frozen weights that all drivers' jobs have sent.
  /// Those that were used longest ago are removed first. With 0, none are kept on the disk.
  std::uint64_t frozen_cache_bytes = std::uint64_t{20} << 30;
};

/// A node's settings, and what it publishes. The keys of a site's TOML file have the same names.
struct SiteConfig {
  /// 1 to 64 letters, digits, '-', '_' or '.', and not "home". With `tls` it is the certificate's,
  /// and may be left empty.
  std::string name;
  /// HOST:PORT, for drivers and nodes that dial in. Port 0 picks a free one. May be empty.
  std::string listen;
  /// Published under these names.
  std::map<std::string, PublishedDataset> datasets;
  std::map<std::string, PublishedTensor> tensors;
  /// A model's name follows the same rules as a node's name.
  std::map<std::string, ServedModel> models;
  /// The folder for the owner's approvals, the audit log, and served models' weights, which are
  /// reloaded at the next start. Only the site's user can read it. If the path is empty, no job can
  /// be reviewed, there is no log, and the weights last as long as the node.
  std::filesystem::path state_dir;
  /// The secret under which ids are hashed, of at least 16 bytes. Sites share it with each other,
  /// and not with the driver.
  std::string join_key;
  /// Whether tensors may go straight to and from other nodes. If not, the driver relays them.
  bool direct = true;
  /// Where training jobs and served models run.
  Device device;
  Limits limits;

  /// The [NAME@]HOST:PORT of a driver to dial, again and again while there is no link. May be
  /// empty.
  std::string join;
  /// An HTTP proxy to join through, as [http://][USER:PASSWORD@]HOST:PORT. May be empty.
  std::string proxy;
  /// Each HOST:PORT off loopback that a driver may ask this node to dial, to reach another node.
  /// "*" allows every address.
  std::vector<std::string> peers;
  /// The TLS files, with a site's certificate. Without them, links must stay on loopback, unless
  /// `insecure` is set.
  std::optional<TlsFiles> tls;
  bool insecure = false;
  /// Compressors of your own, which jobs may name beside the library's.
  std::vector<std::shared_ptr<const Compressor>> compressors;
  /// The drivers whose jobs and surveys need no review, on any dataset. Without TLS, a driver is
  /// named "home".
  std::vector<std::string> trust;
  /// The site's TOML file, if it has one, which the log names in the commands that approve a job.
  std::filesystem::path config_file;
  /// Whether its drivers may have it read weights from, and write checkpoints to, any path that
  /// they name. It is for the nodes of parallel training that share a file system with their
  /// driver. If not, those tensors travel over the link.
  bool shares_files = false;
  /// Whether a site with `join` and `tls` asks its coordinator for a new certificate, once two
  /// thirds of the old one's lifetime have passed.
  bool renew = true;
  /// Gets a line for the owner after each such renewal, on another thread, and must not throw.
  /// Without it, the line goes to the log as LogLevel::info.
  std::function<void(const std::string& line)> on_renewal;
};

/// The owner's handle to a node of this process. Thread-safe.
class Site {
 public:
  /// The HOST:PORT that it listens on. Empty if it only joins.
  std::string address() const;
  /// The names of the drivers that have a link to it now.
  std::vector<std::string> drivers() const;
  /// Rows trained on so far, each as often as it was used.
  std::uint64_t samples() const;

  /// Replaces the rows of a published dataset, and keeps its rules and privacy budget. Each job
  /// uses the new rows from its next round on; a round that has begun keeps the old ones. Does not
  /// wait. Throws, and changes nothing, if there is no such dataset or the rows cannot be
  /// published.
  void replace(const std::string& dataset, const PublishedDataset::Rows& rows,
               const std::vector<std::string>& ids = {}) const;

  /// The jobs that wait for the owner, the latest first. These three functions call Approvals on
  /// the site's `state_dir`. Without a `state_dir`, nothing is pending, and approve() and reject()
  /// throw.
  std::vector<ApprovalRequest> pending() const;
  void approve(const std::string& id) const;
  void reject(const std::string& id) const;

  /// For Weft's own use.
  explicit Site(std::shared_ptr<actors::SiteState> state) : state_(std::move(state)) {}
  const std::shared_ptr<actors::SiteState>& state() const { return state_; }

 private:
  std::shared_ptr<actors::SiteState> state_;
};

}  // namespace weft
