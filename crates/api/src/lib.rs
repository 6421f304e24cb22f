//! Capstan's kinds, and narrow views of Cluster API's.
