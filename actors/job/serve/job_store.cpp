#include "actors/job/serve/job_store.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "actors/job/common/text.hpp"

namespace weft::job {
namespace {

using Row = Database::Row;

constexpr std::int64_t store_version = 1;

// docs/formats.md explains the columns.
constexpr const char* store_tables = R"(
CREATE TABLE jobs (
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  name TEXT NOT NULL,
  submitter TEXT NOT NULL,
  state TEXT NOT NULL DEFAULT 'queued',
  reason TEXT NOT NULL DEFAULT '',
  sites TEXT NOT NULL,
  absent TEXT NOT NULL DEFAULT '',
  missed TEXT NOT NULL DEFAULT '',
  round INTEGER NOT NULL DEFAULT 0,
  rounds INTEGER NOT NULL,
  submitted INTEGER NOT NULL,
  ended INTEGER,
  crashes INTEGER NOT NULL DEFAULT 0,
  dataset TEXT NOT NULL,
  site_count INTEGER NOT NULL,
  quorum INTEGER NOT NULL,
  gives_quorum INTEGER NOT NULL,
  patience_ms INTEGER);
CREATE TABLE texts (
  job INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
  file_name TEXT NOT NULL,
  text TEXT NOT NULL,
  overrides_model INTEGER NOT NULL,
  overrides_loss INTEGER NOT NULL);
CREATE TABLE overrides (
  job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
  position INTEGER NOT NULL,
  flag TEXT NOT NULL,
  text TEXT NOT NULL,
  PRIMARY KEY (job, position)) WITHOUT ROWID;
CREATE TABLE log (
  job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
  number INTEGER NOT NULL,
  time INTEGER NOT NULL,
  level INTEGER NOT NULL,
  text TEXT NOT NULL,
  PRIMARY KEY (job, number)) WITHOUT ROWID;
CREATE TABLE removals (job INTEGER PRIMARY KEY);
CREATE TABLE site_datasets (site TEXT NOT NULL, dataset TEXT NOT NULL);
PRAGMA user_version = 1;
)";

std::int64_t unix_time_now() {
  return std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now())
      .time_since_epoch()
      .count();
}

std::chrono::sys_seconds from_unix_time(std::int64_t seconds) {
  return std::chrono::sys_seconds(std::chrono::seconds(seconds));
}

/// A site's name has no space.
std::string join_names(const std::vector<std::string>& names) {
  return fmt::format("{}", fmt::join(names, " "));
}

std::vector<std::string> split_names(const std::string& text) {
  std::istringstream words(text);
  std::vector<std::string> names;
  for (std::string name; words >> name;) names.push_back(name);
  return names;
}

JobState state_named(const std::string& name) {
  for (int i = 0; i <= static_cast<int>(JobState::cancelled); ++i) {
    if (to_string(static_cast<JobState>(i)) == name) return static_cast<JobState>(i);
  }
  throw Error("the queue's database has a job in the unknown state " + quote(name));
}

std::string stored_line(const std::string& text) {
  std::string line = printable(text.substr(0, JobStore::max_line_bytes + 1));
  if (line.size() <= JobStore::max_line_bytes) return line;
  std::size_t end = JobStore::max_line_bytes - 3;
  while (end > 0 && (static_cast<unsigned char>(line[end]) & 0xC0U) == 0x80U) --end;
  return line.substr(0, end) + "...";
}

JobRecord read_job_row(Row row) {
  JobRecord job;
  JobInfo& info = job.info;
  job.id = row.integer();
  info.id = std::to_string(job.id);
  info.name = row.text();
  info.submitter = row.text();
  info.state = state_named(row.text());
  info.reason = row.text();
  info.sites = split_names(row.text());
  job.absent = split_names(row.text());
  job.missed = split_names(row.text());
  info.round = row.integer();
  info.rounds = row.integer();
  info.submitted = from_unix_time(row.integer());
  if (const auto ended = row.optional_integer()) info.ended = from_unix_time(*ended);
  job.crashes = row.integer();
  info.dataset = job.needs.dataset = row.text();
  job.needs.count = row.integer();
  job.needs.quorum = row.integer();
  job.needs.gives_quorum = row.integer() != 0;
  if (const auto patience = row.optional_integer()) job.needs.patience.emplace(*patience);
  return job;
}

}  // namespace

JobStore::JobStore(const StateFolder& folder, std::uint64_t max_log_lines)
    : folder_(folder),
      max_log_lines_(static_cast<std::int64_t>(std::min<std::uint64_t>(max_log_lines, INT64_MAX))),
      database_(folder.database()) {
  const std::int64_t version = database_.integer("PRAGMA user_version");
  if (version == 0) {
    database_.transaction([&] { database_.run_script(store_tables); });
  } else if (version != store_version) {
    throw Error(fmt::format("{} has version {}, and this Weft reads only version {}; upgrade Weft",
                            folder.database().string(), version, store_version));
  }
  finish_removals();
}

JobRecord JobStore::add(const JobText& text, const CheckedJob& checked,
                        const std::string& submitter, const std::filesystem::path& files) {
  const std::scoped_lock lock(mutex_);
  const SiteNeeds& needs = checked.needs;
  JobNumber id = 0;
  database_.transaction([&] {
    database_.run(
        "INSERT INTO jobs (name, submitter, sites, rounds, submitted, dataset, site_count, quorum, "
        "gives_quorum, patience_ms) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        {text.name, submitter, join_names(checked.sites), checked.rounds, unix_time_now(),
         needs.dataset, needs.count, needs.quorum, std::int64_t{needs.gives_quorum ? 1 : 0},
         needs.patience ? std::optional<std::int64_t>(needs.patience->count()) : std::nullopt});
    id = database_.integer("SELECT last_insert_rowid()");
    database_.run("INSERT INTO texts VALUES (?, ?, ?, ?, ?)",
                  {id, text.file_name, text.text, std::int64_t{text.overrides_model ? 1 : 0},
                   std::int64_t{text.overrides_loss ? 1 : 0}});
    std::int64_t position = 0;
    for (const auto* list : {&text.unset, &text.set}) {
      const std::string_view flag = list == &text.set ? "set" : "unset";
      for (const std::string& entry : *list) {
        database_.run("INSERT INTO overrides VALUES (?, ?, ?, ?)", {id, ++position, flag, entry});
      }
    }
    append(id, LogLevel::info, "submitted by " + submitter);
    folder_.adopt_files(id, files);
  });
  return select("id = ?", {id}).at(0);
}

void JobStore::update(const JobRecord& job, LogLevel level, const std::string& line) {
  const std::scoped_lock lock(mutex_);
  const JobInfo& info = job.info;
  std::optional<std::int64_t> ended;
  if (has_ended(info.state)) ended = unix_time_now();
  database_.transaction([&] {
    database_.run(
        "UPDATE jobs SET state = ?, reason = ?, sites = ?, absent = ?, missed = ?, round = ?, "
        "rounds = ?, ended = coalesce(ended, ?), crashes = ? WHERE id = ?",
        {to_string(info.state), stored_line(info.reason), join_names(info.sites),
         join_names(job.absent), join_names(job.missed), info.round, info.rounds, ended,
         job.crashes, job.id});
    if (!line.empty()) append(job.id, level, line);
  });
}

void JobStore::append(JobNumber id, LogLevel level, const std::string& line) {
  const std::int64_t number =
      database_.integer("SELECT max(number) FROM log WHERE job = ?", {id}) + 1;
  database_.run("INSERT INTO log VALUES (?, ?, ?, ?, ?)",
                {id, number, unix_time_now(), static_cast<std::int64_t>(level), stored_line(line)});
  database_.run("DELETE FROM log WHERE job = ? AND number <= ?", {id, number - max_log_lines_});
}

void JobStore::remove(JobNumber id) {
  const std::scoped_lock lock(mutex_);
  // The row in `removals` has the next coordinator remove the folder, if this one is killed first.
  database_.transaction([&] {
    database_.run("DELETE FROM jobs WHERE id = ?", {id});
    database_.run("INSERT INTO removals VALUES (?)", {id});
  });
  finish_removals();
}

void JobStore::finish_removals() {
  std::vector<JobNumber> ids;
  database_.run("SELECT job FROM removals", {}, [&](Row row) { ids.push_back(row.integer()); });
  for (const JobNumber id : ids) {
    std::error_code error;
    std::filesystem::remove_all(folder_.job(id), error);
    if (!error) database_.run("DELETE FROM removals WHERE job = ?", {id});
  }
}

std::vector<JobRecord> JobStore::select(std::string_view condition,
                                        std::initializer_list<Database::Value> values) {
  constexpr std::string_view columns =
      "id, name, submitter, state, reason, sites, absent, missed, round, rounds, submitted, "
      "ended, crashes, dataset, site_count, quorum, gives_quorum, patience_ms";
  std::vector<JobRecord> jobs;
  database_.run(fmt::format("SELECT {} FROM jobs WHERE {}", columns, condition), values,
                [&](Row row) { jobs.push_back(read_job_row(row)); });
  return jobs;
}

std::optional<JobRecord> JobStore::find(JobNumber id) {
  const std::scoped_lock lock(mutex_);
  std::vector<JobRecord> jobs = select("id = ?", {id});
  return jobs.empty() ? std::nullopt : std::optional(std::move(jobs[0]));
}

JobText JobStore::text(JobNumber id) {
  const std::scoped_lock lock(mutex_);
  JobText text;
  database_.run(
      "SELECT name, file_name, text, overrides_model, overrides_loss "
      "FROM jobs JOIN texts ON job = id WHERE id = ?",
      {id}, [&](Row row) {
        text.name = row.text();
        text.file_name = row.text();
        text.text = row.text();
        text.overrides_model = row.integer() != 0;
        text.overrides_loss = row.integer() != 0;
      });
  database_.run("SELECT flag, text FROM overrides WHERE job = ? ORDER BY position", {id},
                [&](Row row) {
                  auto& list = row.text() == "set" ? text.set : text.unset;
                  list.push_back(row.text());
                });
  return text;
}

std::vector<JobRecord> JobStore::list(JobNumber after, std::int64_t count) {
  const std::scoped_lock lock(mutex_);
  return select("id > ? ORDER BY id LIMIT ?", {after, count});
}

std::vector<JobRecord> JobStore::unended() {
  const std::scoped_lock lock(mutex_);
  return select("ended IS NULL ORDER BY id", {});
}

std::map<JobState, std::int64_t> JobStore::count_ended() {
  const std::scoped_lock lock(mutex_);
  std::map<JobState, std::int64_t> counts;
  database_.run("SELECT state, count(*) FROM jobs WHERE ended IS NOT NULL GROUP BY state", {},
                [&](Row row) {
                  const JobState state = state_named(row.text());
                  counts[state] = row.integer();
                });
  return counts;
}

std::vector<JobLogLine> JobStore::log(JobNumber id, std::int64_t after, std::int64_t count) {
  const std::scoped_lock lock(mutex_);
  std::vector<JobLogLine> lines;
  database_.run(
      "SELECT number, time, level, text FROM log WHERE job = ? AND number > ? "
      "ORDER BY number LIMIT ?",
      {id, after, count}, [&](Row row) {
        lines.push_back({row.integer(), from_unix_time(row.integer()),
                         static_cast<LogLevel>(row.integer()), row.text()});
      });
  return lines;
}

SiteDatasets JobStore::sites() {
  const std::scoped_lock lock(mutex_);
  SiteDatasets sites;
  database_.run("SELECT site, dataset FROM site_datasets", {}, [&](Row row) {
    std::set<std::string>& datasets = sites[row.text()];
    datasets.insert(row.text());
  });
  return sites;
}

void JobStore::store_sites(const SiteDatasets& sites) {
  const std::scoped_lock lock(mutex_);
  database_.transaction([&] {
    database_.run("DELETE FROM site_datasets");
    for (const auto& [site, datasets] : sites) {
      for (const std::string& dataset : datasets) {
        database_.run("INSERT INTO site_datasets VALUES (?, ?)", {site, dataset});
      }
    }
  });
}

}  // namespace weft::job
