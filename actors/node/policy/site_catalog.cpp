#include "actors/node/policy/site_catalog.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <ranges>

#include "actors/messages/dataset_parts.hpp"
#include "runtime/base/text.hpp"
#include "runtime/data/id_hashes.hpp"
#include "runtime/data/raw_data.hpp"
#include "runtime/tensor/access.hpp"

namespace weft::actors {
namespace {

detail::Array array_at_home(const Tensor& tensor) {
  if (!tensor.place().is_home()) {
    throw Error(fmt::format("it is on {}, and must be at home", tensor.place().node()));
  }
  return detail::fetch(tensor);
}

template <class Action>
void publishing(const std::string& name, const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    throw Error(fmt::format("cannot publish \"{}\": {}", name, error.what()));
  }
}

/// Wraps the owner's row callback so that its errors are only logged at the site, since they may
/// reveal a row.
RowSource with_private_errors(const RowSource& source, const std::string& name) {
  return {source.size(),
          [source, name](const auto& numbers, auto key) {
            std::string cause = "it threw something that is no std::exception";
            try {
              return source.take(numbers, key);
            } catch (const std::exception& error) {
              cause = error.what();
            } catch (...) {  // NOLINT(bugprone-empty-catch): the cause says so.
            }
            detail::log(LogLevel::error,
                        fmt::format("cannot make rows of \"{}\": {}", name, cause));
            throw Error("its rows could not be made; its owner's log says why");
          },
          source.shapes()};
}

/// The tensors that rows of arrays are stored in, or that have their shapes.
const Dataset& stored_rows(const PublishedDataset::Rows& rows) {
  const auto* source = std::get_if<RowSource>(&rows);
  return source != nullptr ? source->stored() : std::get<Dataset>(rows);
}

/// The test split as the catalog keeps it. Throws unless it is of the kind of the other rows.
PublishedDataset::Rows checked_test(const PublishedDataset& dataset, const std::string& name) {
  const PublishedDataset::Rows& test = dataset.test.value();
  const auto* raw = std::get_if<RawData>(&dataset.rows);
  const auto* raw_test = std::get_if<RawData>(&test);
  if ((raw == nullptr) != (raw_test == nullptr) ||
      (raw != nullptr && (raw->kind() != raw_test->kind() ||
                          raw->raw().has_masks() != raw_test->raw().has_masks()))) {
    throw Error("its test split must be the same kind of data as its other rows");
  }
  if (row_count(test) == 0) throw Error("its test split has no rows");
  if (raw != nullptr) return test;
  const Dataset& rows = stored_rows(test);
  const Dataset& others = stored_rows(dataset.rows);
  for (const auto& [own, wanted] : {std::pair(rows.named_features(), others.named_features()),
                                    std::pair(rows.named_labels(), others.named_labels())}) {
    if (!std::ranges::equal(std::views::keys(own), std::views::keys(wanted))) {
      throw Error("its test split must have the same features and labels as its other rows");
    }
    for (const auto& [part, tensor] : own) array_at_home(tensor);
  }
  const auto* source = std::get_if<RowSource>(&test);
  if (source == nullptr || source->in_memory()) return rows;
  return with_private_errors(*source, name);
}

void check_words(const Listing& listing) {
  const auto unfit = [](const std::string& word) {
    return word.empty() || word.size() > Offer::max_word_bytes;
  };
  if (unfit(listing.name) || std::ranges::any_of(listing.tags, unfit)) {
    throw Error(fmt::format("a name or tag must have 1 to {} bytes", Offer::max_word_bytes));
  }
  if (listing.tags.size() > Offer::max_tags) {
    throw Error(fmt::format("it has more than {} tags", Offer::max_tags));
  }
}

void check_terms(const PublishedDataset& dataset) {
  for (const auto* names : {&dataset.allow, &dataset.release_to, &dataset.trust}) {
    for (const std::string& name : *names) check_name(name, Role::driver);
  }
  if (dataset.release_to.size() > Transfer::max_audience) {
    throw Error(fmt::format("release_to has more than {} names", Transfer::max_audience));
  }
  for (const std::string& text : dataset.approved.value_or(std::vector<std::string>())) {
    if (text.size() == 64 && text.find_first_not_of("0123456789abcdef") == std::string::npos) {
      continue;
    }
    throw Error(detail::printable(
        fmt::format("approved has \"{:.80}\", where a fingerprint is 64 of 0-9 and a-f", text)));
  }
  if (dataset.min_rows.value_or(1) < 1) throw Error("min_rows must be at least 1");
}

void check_demands(const PublishedDataset& dataset, const SiteConfig& site) {
  if (!dataset.privacy && !dataset.secure_aggregation) return;
  if (dataset.release != Release::updates) {
    throw Error("with privacy or secure_aggregation, it can release only updates");
  }
  if (dataset.privacy) {
    dataset.privacy->check();
    if (site.state_dir.empty()) throw Error("a privacy budget needs a state_dir, for its ledger");
  }
  if (dataset.secure_aggregation) {
    SecureAggregation{*dataset.secure_aggregation}.check();
    if (!site.tls) {
      throw Error(
          "secure_aggregation needs tls: without certificates, a coordinator can pose as the other "
          "sites");
    }
  }
}

}  // namespace

bool list_allows(const std::vector<std::string>& names, const std::string& name) {
  return names.empty() || std::ranges::find(names, name) != names.end();
}

bool approves(const PublishedDataset& dataset, const std::string& fingerprint) {
  return dataset.approved && std::ranges::count(*dataset.approved, fingerprint) > 0;
}

std::int64_t row_count(const PublishedDataset::Rows& rows) {
  return std::visit([](const auto& own) { return own.size(); }, rows);
}

std::int64_t row_count(const PublishedDataset& dataset) {
  return row_count(dataset.rows);
}

void check_min_rows(const PublishedDataset& dataset) {
  // Without a min_rows, an empty dataset is allowed: it has nothing to protect, and the site's
  // update reports that it has no rows.
  const std::int64_t least = dataset.min_rows.value_or(1);
  if (least == 1 || row_count(dataset) >= least) return;
  throw Error(fmt::format("the dataset has fewer rows than its min_rows of {}", least));
}

SiteCatalog::SiteCatalog(const SiteConfig& config, const std::vector<Offer>& models)
    : device_(config.device), join_key_(config.join_key), state_dir_(config.state_dir) {
  for (const auto& entry : config.tensors) {
    offers_.push_back({{Listing::Kind::tensor, entry.first, entry.second.tags}});
    publishing(entry.first, [&] { add_part("value", array_at_home(entry.second.value)); });
  }
  for (const auto& entry : config.datasets) {
    publishing(entry.first, [&] {
      check_demands(entry.second, config);
      PublishedDataset dataset = entry.second;
      dataset.trust.insert(dataset.trust.end(), config.trust.begin(), config.trust.end());
      add(entry.first, dataset);
    });
  }
  for (const auto& [name, model] : config.models) served_.emplace_back(name, model.plan);
  offers_.insert(offers_.end(), models.begin(), models.end());
  for (const Offer& offer : offers_) {
    publishing(offer.listing.name, [&] { check_words(offer.listing); });
  }
  if (offers_.size() > Catalogue::max_offers) {
    throw Error(fmt::format("a node may publish at most {} things", Catalogue::max_offers));
  }
}

SiteCatalog SiteCatalog::with(const std::string& name, const PublishedDataset::Rows& rows,
                              const std::vector<std::string>& ids) const {
  if (!datasets_.contains(name))
    throw Error(describe_absence(offers_, Listing::Kind::dataset, name));
  SiteCatalog next = *this;
  PublishedDataset dataset = std::move(next.datasets_.extract(name).mapped());
  dataset.rows = rows;
  dataset.ids = ids;
  std::erase_if(next.released_, [&](const auto& entry) {
    return entry.first.first == name && entry.first.second != "value";
  });
  publishing(name, [&] { next.add(name, dataset); });
  *std::ranges::find_if(next.offers_, [&](const Offer& old) {
    return old.listing.kind == Listing::Kind::dataset && old.listing.name == name;
  }) = next.offers_.back();
  next.offers_.pop_back();
  ++next.data_versions_[name];
  return next;
}

std::vector<Offer> SiteCatalog::offers(const std::string& driver) const {
  std::vector<Offer> offers = offers_;
  std::erase_if(offers, [&](const Offer& offer) {
    return offer.listing.kind == Listing::Kind::dataset &&
           !list_allows(datasets_.at(offer.listing.name).allow, driver);
  });
  return offers;
}

const PublishedDataset& SiteCatalog::dataset(const std::string& name,
                                             const std::string& driver) const {
  const auto entry = datasets_.find(name);
  if (entry == datasets_.end()) {
    throw Error(describe_absence(offers(driver), Listing::Kind::dataset, name));
  }
  if (list_allows(entry->second.allow, driver)) return entry->second;
  throw Error(detail::printable(
      fmt::format(R"(the owner of "{}" does not allow the driver "{}" to use it)", name, driver)));
}

const std::pair<std::string, Plan>& SiteCatalog::served(std::int64_t number) const {
  if (number >= 0 && number < std::ssize(served_)) return served_[static_cast<std::size_t>(number)];
  throw Error(fmt::format("there is no model {}", number));
}

const detail::Array& SiteCatalog::open(const std::string& name, const std::string& part) const {
  if (const auto array = released_.find({name, part}); array != released_.end()) {
    return array->second;
  }
  throw Error(fmt::format(R"(the owner does not release the {} of "{}")", part, name));
}

void SiteCatalog::add(const std::string& name, const PublishedDataset& dataset) {
  check_terms(dataset);
  PublishedDataset& kept = datasets_.emplace(name, dataset).first->second;
  kept.ids = {};
  if (dataset.test) kept.test = checked_test(dataset, name);
  data_versions_.try_emplace(name);
  if (const auto* source = std::get_if<RowSource>(&dataset.rows)) {
    array_at_home(source->stored().named_features().begin()->second);
    kept.rows = source->in_memory() ? PublishedDataset::Rows(source->stored())
                                    : with_private_errors(*source, name);
  }
  const bool is_arrays = std::holds_alternative<Dataset>(kept.rows);
  offers_.push_back({{Listing::Kind::dataset, name, dataset.tags},
                     is_arrays && dataset.release != Release::updates});
  if (!is_arrays) {
    if (!dataset.ids.empty()) throw Error("only arrays can have ids");
    return;
  }
  const auto& rows = std::get<Dataset>(kept.rows);
  for (const auto& [own, tensor] : rows.named_features()) {
    add_part(part_name("features", own), array_at_home(tensor));
  }
  for (const auto& [own, tensor] : rows.named_labels()) {
    add_part(part_name("labels", own), array_at_home(tensor));
  }
  if (dataset.ids.empty()) return;
  if (std::ssize(dataset.ids) != rows.size()) {
    throw Error(fmt::format("it has {} rows, but {} ids", rows.size(), dataset.ids.size()));
  }
  add_part("ids", detail::hash_ids(dataset.ids, join_key_));
}

void SiteCatalog::add_part(const std::string& part, const detail::Array& array) {
  Offer& offer = offers_.back();
  offer.listing.parts.push_back({part, array.spec.shape, array.spec.dtype});
  if (offer.released) released_[{offer.listing.name, part}] = array;
}

std::shared_ptr<const SiteCatalog> SharedCatalog::catalog() const {
  const std::scoped_lock lock(mutex_);
  return catalog_;
}

void SharedCatalog::replace(const std::string& name, const PublishedDataset::Rows& rows,
                            const std::vector<std::string>& ids) {
  const std::scoped_lock turn(replacing_);
  auto next = std::make_shared<const SiteCatalog>(catalog()->with(name, rows, ids));
  const std::scoped_lock lock(mutex_);
  catalog_.swap(next);
}

}  // namespace weft::actors
