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
  std::uint64_t data_version(const std::string& name) const { return data_versions_.at(name); }

  /// The published entries that a driver may see.
  std::vector<Offer> offers(const std::string& driver) const;
  /// Where jobs run.
  Device device() const { return device_; }
  const std::filesystem::path& state_dir() const { return state_dir_; }

  /// The named dataset. Throws if the driver may not use it, or if it does not exist; that error
  /// lists the datasets that do.
  const PublishedDataset& dataset(const std::string& name, const std::string& driver) const;
  /// One part of a published tensor or dataset, for a stream's Open. Throws unless the part exists
  /// and is released.
  const detail::Array& open(const std::string& name, const std::string& part) const;
  /// The name and plan of the served model with the number that a `call` gives. Throws if there is
  /// none.
  const std::pair<std::string, Plan>& served(std::int64_t number) const;

 private:
  void add(const std::string& name, const PublishedDataset& dataset);
  /// Adds a part to the last entry of `offers_`.
  void add_part(const std::string& part, const detail::Array& array);

  Device device_;
  std::string join_key_;
  std::filesystem::path state_dir_;
  std::vector<Offer> offers_;
  std::map<std::string, PublishedDataset> datasets_;  ///< Without ids, and with the site's `trust`.
  std::map<std::string, std::uint64_t> data_versions_;
  std::map<std::pair<std::string, std::string>, detail::Array> released_;
  std::vector<std::pair<std::string, Plan>> served_;
};

/// A node's current catalog, shared between its owner and its tensor store. Thread-safe.
class SharedCatalog {
 public:
  explicit SharedCatalog(SiteCatalog catalog)
      : catalog_(std::make_shared<const SiteCatalog>(std::move(catalog))) {}

  std::shared_ptr<const SiteCatalog> catalog() const;
  void replace(const std::string& name, const PublishedDataset::Rows& rows,
               const std::vector<std::string>& ids);

 private:
  /// Serialises replace(). Separate from `mutex_`, since hashing ids is slow and the tensor store
  /// must not wait.
  std::mutex replacing_;
  mutable std::mutex mutex_;
  std::shared_ptr<const SiteCatalog> catalog_;
};

/// Whether a dataset's `allow` or `release_to` list permits `name`. An empty list permits everyone.
bool list_allows(const std::vector<std::string>& names, const std::string& name);
/// Whether the dataset's `approved` list has this fingerprint.
bool approves(const PublishedDataset& dataset, const std::string& fingerprint);
/// The number of rows or, for a text, of characters.
std::int64_t row_count(const PublishedDataset::Rows& rows);
/// The same for a dataset, without its test split.
std::int64_t row_count(const PublishedDataset& dataset);
/// Throws if the whole dataset has fewer rows than its `min_rows`.
void check_min_rows(const PublishedDataset& dataset);

}  // namespace weft::actors
