//! PyTorch's profiles. `profile` puts a file's events in order of time, and `importer` gives them to an
//! analysis. For `merge`, `convert` writes them as a Perfetto trace.

mod convert;
mod importer;
mod namesakes;
mod profile;
mod sorter;
mod texts;

pub use convert::Converter;
pub use importer::Importer;
pub use profile::Profile;
