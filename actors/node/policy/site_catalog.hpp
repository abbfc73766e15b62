#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>
#include <weft/site.hpp>

#include "actors/messages/directory.hpp"

namespace weft::actors {

/// What the owner has published, and for whom. Immutable.
class SiteCatalog {
 public:
  /// Throws, naming the entry, if the config cannot be published as it is.
  SiteCatalog(const SiteConfig& config, const std::vector<Offer>& models);

  /// A copy in which a dataset has other rows. Throws as Site::replace does.
  SiteCatalog with(const std::string& name, const PublishedDataset::Rows& rows,
                   const std::vector<std::string>& ids) const;
  /// How often a dataset's rows have been replaced.
  std::uint64_t edition(const std::string& name) const { return editions_.at(name); }

  /// Those that a driver may see.
  std::vector<Offer> offers(const std::string& driver) const;
  /// Where jobs run.
  Device device() const { return device_; }
  const std::filesystem::path& state_dir() const { return state_dir_; }

  /// Throws if there is none, naming those that there are, or if the driver may not use it.
  const PublishedDataset& dataset(const std::string& name, const std::string& driver) const;
  /// For a stream. Throws unless the part exists and is released.
  const detail::Array& open(const std::string& name, const std::string& part) const;
  /// The plan of the model that a `call` names. Throws if there is none.
  const std::pair<std::string, Plan>& served(std::int64_t number) const;

 private:
  void add(const std::string& name, const PublishedDataset& dataset);
  /// To the last offer.
  void add_part(const std::string& part, const detail::Array& array);

  Device device_;
  std::string join_key_;
  std::filesystem::path state_dir_;
  std::vector<Offer> offers_;
  std::map<std::string, PublishedDataset> datasets_;  ///< Without ids, and with the site's `trust`.
  std::map<std::string, std::uint64_t> editions_;
  std::map<std::pair<std::string, std::string>, detail::Array> released_;
  std::vector<std::pair<std::string, Plan>> served_;
};

/// A node's latest shelf, which its owner and its store share. Thread-safe.
class SharedCatalog {
 public:
  explicit SharedCatalog(SiteCatalog catalog)
      : catalog_(std::make_shared<const SiteCatalog>(std::move(catalog))) {}

  std::shared_ptr<const SiteCatalog> catalog() const;
  void replace(const std::string& name, const PublishedDataset::Rows& rows,
               const std::vector<std::string>& ids);

 private:
  std::mutex replacing_;  ///< Apart, since hashing ids takes long and the store must not wait.
  mutable std::mutex mutex_;
  std::shared_ptr<const SiteCatalog> catalog_;
};

/// Whether a list of a PublishedDataset lets `name` in. An empty one lets all in.
bool lets_in(const std::vector<std::string>& names, const std::string& name);
/// Whether the owner has listed a fingerprint.
bool approves(const PublishedDataset& dataset, const std::string& fingerprint);
/// Rows, or a text's characters.
std::int64_t row_count(const PublishedDataset& dataset);
/// Throws if the whole of it is fewer than its `min_rows`.
void check_min_rows(const PublishedDataset& dataset);

}  // namespace weft::actors
